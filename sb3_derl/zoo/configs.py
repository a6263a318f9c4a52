"""Finding and reading YAML files: presets and sweeps."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sb3_derl_zoo_configs
import yaml

from sb3_derl.common.checks import canonical, read_numbers, unknown

SHIPPED = Path(sb3_derl_zoo_configs.__file__).parent
MAX_CHARACTERS = 1_000_000
_YAML = (".yml", ".yaml")


class _Loader(yaml.SafeLoader):
    """Reads ``1e-3`` as a number, as YAML 1.2 does, and ``None`` as null. Refuses a key that is given twice."""

    def construct_text(self, node: yaml.ScalarNode) -> Any:
        text = self.construct_scalar(node)
        return text if node.style else None if text == "None" else read_numbers(text)

    def construct_document(self, node: yaml.Node) -> Any:
        _size(node, {}, "the file")
        _check_unique_keys(node, set())
        return super().construct_document(node)


_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.construct_text)


def _size(node: yaml.Node, sizes: dict[int, int | None], key: str) -> int:
    """The characters of a value once its aliases are written out. Refuses too many, and one that holds itself."""
    if id(node) not in sizes:
        sizes[id(node)] = None
        if isinstance(node, yaml.ScalarNode):
            total = 1 + len(node.value)
        elif isinstance(node, yaml.MappingNode):
            total = sum(_size(name, sizes, key) + _size(item, sizes, _named(name)) for name, item in node.value)
        else:
            total = 1 + sum(_size(item, sizes, key) for item in node.value)
        if total > MAX_CHARACTERS:
            raise ValueError(f"{key} is over {MAX_CHARACTERS:,} characters long once its aliases are written out")
        sizes[id(node)] = total
    if (size := sizes[id(node)]) is None:
        raise ValueError(f"{key} holds itself")
    return size


def _named(key: yaml.Node) -> str:
    return f"the key {key.value[:80]!r}" if isinstance(key, yaml.ScalarNode) else "a key"


def _check_unique_keys(node: yaml.Node, visited: set[int]) -> None:
    if id(node) in visited or isinstance(node, yaml.ScalarNode):
        return
    visited.add(id(node))
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen and key.value != "<<":
                raise ValueError(f"the key {key.value!r} on line {key.start_mark.line + 1} is given twice")
            seen.add(str(key.value))
    for item in node.value:
        _check_unique_keys(item[1] if isinstance(item, tuple) else item, visited)


def read_yaml(path: Path) -> dict[Any, Any]:
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold names and values, such as `key: value`")
    return content


def find_yaml(name: str, kind: str, folder: Path = SHIPPED) -> Path:
    """The file at ``name``, or else the shipped file of that name, with or without its ending."""
    if Path(name).is_file():
        return Path(name)
    shipped = {path.relative_to(folder).with_suffix("").as_posix(): path for path in folder.rglob("*.yml")}
    wanted = canonical(name).removesuffix(".yml").removeprefix(f"{folder.name}/")
    for known, path in shipped.items():
        if canonical(known) == wanted:
            return path
    raise unknown(kind, name, shipped)


def is_python(conf: str) -> bool:
    """Whether ``conf`` names a Python file or module, which rl-zoo also takes."""
    if conf.endswith(".py"):
        return True
    if Path(conf).is_file() or conf.lower().endswith(_YAML) or not all(map(str.isidentifier, conf.split("."))):
        return False
    return not (SHIPPED / f"{conf}.yml").exists() and find_spec(conf.split(".")[0]) is not None
