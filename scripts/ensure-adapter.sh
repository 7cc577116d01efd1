#!/bin/sh
# Makes sure that wgpu finds an adapter. On Debian and Ubuntu that may mean installing lavapipe.
set -eu
python=$1
packages="mesa-vulkan-drivers libvulkan1"

has_adapter() {
    # Mesa's OpenGL fallback has no float16 or subgroups, so it does not count.
    "$python" - 2>/dev/null <<'PYTHON'
import wgpu
adapters = wgpu.gpu.enumerate_adapters_sync()
raise SystemExit(all(adapter.info["backend_type"] == "OpenGL" for adapter in adapters))
PYTHON
}

has_adapter && exit 0

if command -v apt-get >/dev/null; then
    echo "No GPU adapter found. Installing lavapipe, Mesa's software Vulkan driver: $packages"
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $packages >/dev/null
    has_adapter && exit 0
fi

cat >&2 <<'MESSAGE'
No GPU adapter found. Install your GPU's Vulkan driver, or lavapipe to run on the CPU:
  Debian, Ubuntu   mesa-vulkan-drivers libvulkan1
  Fedora           mesa-vulkan-drivers vulkan-loader
  Arch             vulkan-swrast vulkan-icd-loader
  conda-forge      mesa-lavapipe
MESSAGE
exit 1
