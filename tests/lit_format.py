"""lit's shell tests, with a refusal of this machine's Vulkan driver counted as unsupported."""

import lit.formats
import lit.Test

from tests.refusals import refusal_in


class ShellTest(lit.formats.ShTest):
    def __init__(self, device_names):
        super().__init__()
        self.device_names = device_names

    def execute(self, test, lit_config):
        result = super().execute(test, lit_config)
        if result.code.isFailure and (refusal := refusal_in(result.output, self.device_names)):
            lit_config.note(f"skipped the rest of {test.getFullName()}: {refusal}")
            return lit.Test.Result(lit.Test.UNSUPPORTED, refusal)
        return result
