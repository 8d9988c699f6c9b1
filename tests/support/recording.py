"""A GPU's answers, kept so that the simulator can be held to them where there is no GPU."""

import gzip
import json
import re
import zlib

import ptxlab
from ptxlab.gpu.comparison import edges
from ptxlab.gpu.comparison.answers import answers
from ptxlab.gpu.comparison.forms import all_forms


def _digest(answer):
    """Of the operands too, so that a recording is not held against a test that has changed since."""
    operands = zlib.crc32(b"".join(edges.column(*key)[::61].tobytes() for key in answer.case.inputs))
    return f"{operands & 0xFFFF:04x}:{zlib.crc32(answer.columns.tobytes()):08x}"


class Recording:
    """A checksum of what each form gave on a GPU, and some of the values wherever the simulator differed."""

    def __init__(self, device, driver, capability, version, answers=(), differences=()):
        self.device, self.driver, self.capability, self.version = device, driver, capability, tuple(version)
        self.answers, self.differences = dict(answers), dict(differences)

    def run(self, forms):
        """Run `forms` on both back ends. Return a line for each that differs."""
        problems = []
        for answer in answers(forms, self.capability, self.version, ptxlab.compile):
            if answer.case and not answer.form.is_approximate:
                self.answers[str(answer.form)] = _digest(answer)
            if answer.examples:
                self.differences[str(answer.form)] = list(answer.examples)
            problems += [answer.problem] if answer.problem else []
        return problems

    def check_simulator(self):
        """A line for each recorded form that the simulator answers otherwise."""
        forms = [form for form in all_forms() if str(form) in self.answers]
        problems, unchecked = [] if self.answers else ["it holds no answers"], set(self.answers)
        for answer in answers(forms, self.capability, self.version, ptxlab.compile, on_gpu=False):
            name = str(answer.form)
            unchecked.discard(name)
            if not answer.case:
                problems.append(answer.problem or f"{name}: it is no longer simulated")
            elif _digest(answer)[:4] != self.answers[name][:4]:
                problems.append(f"{name}: its operands have changed; record again")
            elif _digest(answer) != self.answers[name]:
                problems.append(f"{name}: not the {self.device}'s answer {self.differences.get(name, '')}")
        return problems + [f"{name}: it is no longer tried; record again" for name in sorted(unchecked)]

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{re.sub(r'[^a-z0-9]+', '-', self.device.lower())}.json.gz"
        path.write_bytes(gzip.compress(json.dumps(vars(self), indent=0, sort_keys=True).encode(), mtime=0))
        return path

    @classmethod
    def load(cls, path):
        return cls(**json.loads(gzip.decompress(path.read_bytes())))
