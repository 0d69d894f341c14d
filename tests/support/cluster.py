"""Arguments that the `submit` tests share."""

from tests.factories import QUICK_SETTINGS

SHELL_METACHARACTER_NAME = "my $HOME; `x` 'set' 100%"
RUN_ARGUMENTS = ("run", "--detector", "demo-colours", "--exact", *QUICK_SETTINGS)
