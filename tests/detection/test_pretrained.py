import pytest

from hoi_pipeline.detection.pretrained import load_from_pretrained


@pytest.mark.parametrize(("is_cached", "expected_calls"), [(True, ["cache"]), (False, ["cache", "hub"])])
def test_hub_is_contacted_only_for_a_model_that_is_not_cached(is_cached, expected_calls):
    calls = []

    class Loader:
        @staticmethod
        def from_pretrained(name, *, trust_remote_code, local_files_only=False, **options):
            assert trust_remote_code is False
            calls.append("cache" if local_files_only else "hub")
            if local_files_only and not is_cached:
                raise OSError(f"{name} is not cached")
            return name, options

    assert load_from_pretrained(Loader, "owner/model", dtype="float32") == ("owner/model", {"dtype": "float32"})
    assert calls == expected_calls
