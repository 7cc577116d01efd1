import os

os.environ.setdefault("HESPER_DEVICE", "wgpu")
