"""The driver's persistent state for each study, which `refine` continues from."""

from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, unquote

from duobayes.coordinator.result.result import Result
from duobayes.core.errors import InputError
from duobayes.core.files import make_damaged_file_error, read_json, translate_os_errors, write_json
from duobayes.core.learn.plan import Plan
from duobayes.core.site.messages import MAX_NAME_LENGTH
from duobayes.core.text import format_names

_FORMAT_VERSION = 2


@dataclass(frozen=True)
class Study:
    """`plan` is as requested. `inputs_digest` and `offered_columns` describe the last run."""

    plan: Plan
    inputs_digest: str
    offered_columns: list[str]
    result: Result

    def replace_prior(self, prior: float) -> "Study":
        result = replace(self.result, settings=replace(self.result.settings, prior=prior))
        return replace(self, plan=replace(self.plan, prior=prior), result=result)


class StudyStore:
    def __init__(self, directory: Path) -> None:
        self._directory = directory / "studies"

    def list_names(self) -> list[str]:
        return sorted(unquote(path.stem) for path in self._directory.glob("*.json"))

    def check_name(self, name: object) -> None:
        is_printable = isinstance(name, str) and name.isprintable()
        if not is_printable or not 0 < len(_encode_file_stem(str(name))) <= MAX_NAME_LENGTH:
            raise InputError(f"{name!r} cannot be a study's name; choose a short, printable one")

    def load_study(self, name: str) -> Study:
        if not (path := self._get_path(name)).exists():
            raise InputError(
                f"there is no study {name!r} to refine; start it with `duobayes learn`. "
                f"The studies are {format_names(self.list_names())}"
            )
        match read_json(path, _FORMAT_VERSION):
            case {
                "plan": dict(plan),
                "inputs": str(inputs_digest),
                "offered": list(offered_columns),
                "result": str(result_json),
            }:
                return Study(
                    Plan.from_stored(plan),
                    inputs_digest,
                    offered_columns,
                    Result.from_json(result_json),
                )
        raise make_damaged_file_error(path)

    def save_study(self, name: str, study: Study) -> None:
        with translate_os_errors(self._directory):
            self._directory.mkdir(mode=0o700, exist_ok=True)
        content = {
            "plan": study.plan.to_dict(),
            "inputs": study.inputs_digest,
            "offered": study.offered_columns,
            "result": study.result.to_json(),
        }
        write_json(self._get_path(name), _FORMAT_VERSION, content)

    def _get_path(self, name: str) -> Path:
        self.check_name(name)
        return self._directory / f"{_encode_file_stem(name)}.json"


def _encode_file_stem(name: str) -> str:
    return quote(name, safe="")
