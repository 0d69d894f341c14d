"""The workspace directory and the state stored in it."""
