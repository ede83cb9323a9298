"""Variables across loops, and the order of evaluation, beside Python running the same function."""

import numpy as np
import pytest

from tests.frontend.cells import run_cell

BODIES = [
    "t = 0.5\nout[0] = int(t * 4)\nfor j in range(n):\n  t = x[j]\n  out[1] = t",
    "t = 0\nfor j in range(n):\n  out[j] = t\n  t = 0.5\n  t = x[j] + int(t)",
    "t = x\nfor j in range(n):\n  t = (j, 1)\n  out[j] = t[0]",
    "for j in range(3):\n  last = x[j]\nout[0], out[1] = last, j",
    "for j in range(4):\n  if x[j] == 0: break\nout[0] = j",
    "for j in range(2):\n  for k in range(3):\n    last = x[j + k]\nout[0] = last",
    "for j in (0, 1, 2):\n  v = x[j]\n  if v < 0: break\nout[0] = v",
    "j = 0\nwhile True:\n  j += 1\n  if j == 1: continue\n  v = x[j]\n  if j == n: break\n"
    "out[0] = v",
    "a, b = 0, 1\nfor j in range(n):\n  a, b = b, a + b\nout[0], out[1] = a, b",
    "a, b, c = 1, 2, 3\nfor j in range(n):\n  a, b, c = b, c, a\nout[0], out[1] = a, c",
    "p = (1, 2)\nfor j in range(n):\n  p = (p[1], p[0])\nout[0], out[1] = p",
    "a, old = 0, 0\nfor j in range(4):\n  old = a\n  a += 1\n  if x[j] < 0: continue\n  a *= 3\n"
    "out[0], out[1] = a, old",
    "s = 0\nfor j in range(4):\n  s += 1\n  for k in range(j):\n    s += k\n    if s > 3: break\n"
    "  if s > 6: break\n  s *= 2\nout[0] = s",
    "j = 7\nfor j in range(n - 3):\n  j = 9\nout[0] = j",
    "out[0] = any(12 // x[j] < 0 for j in range(4))\nout[1] = all(12 // x[j] > 0 for j in (1, 2))",
    "k = 5\nout[0] = any(k == 1 for k in range(3)) + all(x[k] for k in ()) + k",
    "a, b = (x[j] for j in range(2))\nout[0] = a - b",
    "a: 'vl.u32' = 3\nb: 'a number' = 4\nout[0] = a + b",
]


@pytest.mark.parametrize("body", BODIES)
def test_a_name_holds_what_it_would_in_python(body):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    kernel = run_cell(
        "@vy.kernel(workgroup=1)\n"
        f"def k(x: vl.Array[vl.i32], out: vl.Array[vl.i32], n: int):\n{lines}"
    )["k"]
    x, expected, out = [2**24 + 1, -3, 0, 2**24 + 3], [0] * 4, np.zeros(4, np.int32)
    kernel.__wrapped__(x, expected, 3)
    kernel.interpret(np.int32(x), out, 3)
    assert out.tolist() == expected
