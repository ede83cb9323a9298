"""Runs our commands on a given Vulkan driver. A process can load only one set of drivers."""

import json
import os
import platform
import subprocess

SWIFTSHADER = "/usr/lib/chromium/vk_swiftshader_icd.json"
OLD_LAVAPIPE = f"/usr/share/vulkan/icd.d/lvp_icd.{platform.machine()}.json"


def run(driver, *arguments, **environment):
    environment = os.environ | {"VK_DRIVER_FILES": driver} | environment
    command = ["vyre-mlir", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def target_of(driver, **environment):
    devices = json.loads(run(driver, "devices", "--json", **environment).stdout)
    return next(it["target"] for it in devices if it["target"]["kind"] == "vulkan")


def failing_cases(driver, **environment):
    """The names of the cases for drivers that `conform` finds to fail."""
    options = ["--match", "driver::", "--count", "1", "-d", "vulkan", "-j", "1", "--json"]
    report = json.loads(run(driver, "conform", *options, **environment).stdout)
    assert report["cases"] >= 10
    return {failure["name"].removeprefix("driver::") for failure in report["failures"]}
