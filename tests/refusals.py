"""Recognises a test that failed only because the runtime refused this machine's Vulkan driver.

The runtime refuses work that a faulty or limited driver could get wrong. Both pytest and lit report
such a test as skipped, with the refusal as the reason, unless VYRE_REQUIRE names `vulkan`. Many
tests meet the refusal in a command's output, so it is recognised by its text.
"""

import functools
import os
import re

import vyre_mlir as vy


def is_required(name):
    return name in os.environ.get("VYRE_REQUIRE", "").split(",")


@functools.cache
def vulkan_device_names():
    return tuple(each.target.name for each in vy.devices() if each.target.kind == "vulkan")


def refusal_in(text, device_names=None):
    """The refusal of one of this machine's Vulkan devices that `text` quotes, if there is one."""
    if is_required("vulkan"):
        return None
    for name in map(re.escape, vulkan_device_names() if device_names is None else device_names):
        faulty = rf"the driver of {name} .+?, so its results could be wrong"
        limited = rf"a kernel compiled for .+? cannot run on \S+ \({name}\): it [\w ,-]+"
        if found := re.search(f"{faulty}|{limited}", text):
            return found[0]
    return None
