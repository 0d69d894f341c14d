import inspect

import hoi_pipeline as hoi


def test_dir_lists_the_api():
    assert {"run", "demo", "train", "load", "Boxes", "InputError", "register"} <= set(dir(hoi))
    assert dir(hoi) == sorted(hoi.__all__)


def test_submodules_do_not_shadow_api_names():
    for name in hoi.__all__:
        getattr(hoi, name)
    for name in hoi.__all__:
        value = getattr(hoi, name)
        assert inspect.isfunction(value) or inspect.isclass(value), name
