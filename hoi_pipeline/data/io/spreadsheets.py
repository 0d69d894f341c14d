"""Converts the worksheets of a spreadsheet workbook to CSV text."""

import csv
import datetime
import io
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from hoi_pipeline.configs.resources import check_file_size
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_worksheets(path: Path) -> dict[str, str]:
    """Return the CSV text of each visible worksheet, by worksheet name."""
    check_file_size(path)
    worksheets = {}
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for sheet in workbook.sheets_metadata:
                if sheet.visible != SheetVisibleEnum.Visible:
                    report_unused(path, f"The worksheet {sheet.name!r} is not used, because it is hidden.")
                    continue
                rows = workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                buffer = io.StringIO()
                csv.writer(buffer, lineterminator="\n").writerows(map(_format_cell, row) for row in rows)
                worksheets[sheet.name] = buffer.getvalue()
    except (CalamineError, OSError) as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again, or as CSV.") from error
    return worksheets


def _format_cell(value: object) -> str:
    """Workbooks store every number as a float, so the clip id 7 arrives as 7.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{int(minutes)}:{seconds:09.6f}"
    return str(value)
