"""The HTML report, preview images and rendered videos."""
