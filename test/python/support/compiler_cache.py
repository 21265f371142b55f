"""Lets another build of the product take its objects from that of build-test/."""

import shutil


def variables(sources):
    """ccache finds them by the same compiler, flags and relative paths. See test_setup.sh."""
    if not shutil.which("ccache"):
        return {}
    return {
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CCACHE_BASEDIR": str(sources),
        "CCACHE_IGNOREOPTIONS": "-Werror",
    }
