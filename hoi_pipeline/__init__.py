"""Human-object interaction from videos and skeletons: detect, cache, train.

`__init__.pyi` lists the API. Each name is imported on first use, so `import hoi_pipeline` loads no torch or mmdet.
"""

import lazy_loader

__version__ = "0.4.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
