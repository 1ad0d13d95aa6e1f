"""What the user asked for. A config file and the flags are both read into these values."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    model_validator,
)

from torchkiln.model.values import (
    Archs,
    CacheAddress,
    Choice,
    Count,
    Cuda,
    DistinctTargets,
    Dotted,
    EnvName,
    FarmAddress,
    FilePath,
    Image,
    Keyword,
    Label,
    Location,
    NotEmpty,
    OrItsUrl,
    OrWhole,
    Package,
    Pick,
    Project,
    Python,
    Ref,
    Required,
    Several,
    Targets,
    Text,
    TreePath,
    WholeVersion,
    Words,
)

# As a builder or a route: the first that can serve.
AUTO = "auto"
# As a GPU's name: the cards in this machine.
LOCAL_GPU = "local"
# As the image to test in: none.
ON_THIS_MACHINE = "host"
Platform = Literal["linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-arm64", "macos-x86_64"]
CudaLibs = Literal["bundle", "pip", "system", "static"]


# The text under each key goes into docs/reference.md, by docs/generate.py.
class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=lambda name: name.replace("_", "-")
    )


class Replacement(Section):
    """Where a submodule's files come from instead."""

    url: Location
    commit: Ref | None = None
    folder: TreePath | None = None


class SourceConfig(Section):
    url: Location | None = None
    """A git URL, a folder or an archive. Default: PyTorch's repository. A checkout is only read. An
    archive's one top folder is dropped, and wheels of torch in a folder are overlooked."""
    commit: Ref | None = None
    """A tag, a branch or a hash. Default: the HEAD of `url`."""
    patches: Annotated[tuple[FilePath, ...], Several] | None = None
    """Files or folders; `[]` means none. Default: `patches/<commit>/`, if it exists."""
    picks: Annotated[tuple[Pick, ...], Several] = ()
    """Upstream commits or `pull/N` to backport. They apply in this order, after the patches, but
    before the first patch that does not fit without them."""
    dirty: bool = False
    """Whether to build a checkout as it stands, with what is not committed."""
    skip_submodules: Annotated[tuple[TreePath, ...], Several] = ()
    """Paths or patterns of submodules to leave empty."""
    replace_submodules: dict[TreePath, Annotated[Replacement, OrItsUrl]] = {}
    """From a submodule's path to a source, or to `{url, commit, folder}`. Without `commit`, a URL
    gives the pinned one and a checkout its HEAD. A replacement wins over a skip."""


class MatrixConfig(Section):
    python: Annotated[tuple[Python, ...], Words, NotEmpty] = ()
    """Versions such as `"3.9"`. Default: one of the release's own."""
    cuda: Annotated[tuple[Cuda, ...], Words, NotEmpty] = ()
    """Such as `"11.7"`, `"cu117"` or `"cpu"`. Default: the release's own."""
    platform: Annotated[Platform, Keyword] | None = None
    """What the wheels are for. Default: this machine's."""
    exclude: Annotated[tuple[Targets, ...], Words] = ()
    """Targets to leave out, such as `"3.8-cu*"`."""

    def excludes(self, target: str) -> bool:
        return any(fnmatchcase(target, pattern) for pattern in self.exclude)


class BuildConfig(Section):
    arch: Archs = ()
    """GPU architectures, such as `"7.0 8.6+PTX"`. Default: the official wheel's."""
    gpus: Annotated[tuple[Text, ...], Several] = ()
    """Cards by name, or `local`. They add up with `arch`. Both replace the official list, add no
    PTX unasked, and do not concern `cpu` targets."""
    cxx11_abi: bool | None = None
    """Whether to use libstdc++'s C++11 ABI. Default: as the official wheel."""
    env: dict[EnvName, Annotated[Text, OrWhole]] = {}
    """Variables for PyTorch's build."""
    jobs: Count | None = None
    """Compilers at once. Default: from cores and memory."""
    builder: Annotated[Text, Keyword, Choice] = AUTO
    """Where the compile runs: `auto`, `docker`, `conda` or `host`."""
    image: Image | None = None
    """The docker builder's base image. Default: the catalog's. For CUDA it must have nvcc in
    `/usr/local/cuda` or `cuda-home`, and cuDNN unless `USE_CUDNN=0`."""
    cuda_home: FilePath | None = None
    """A CUDA toolkit's folder. Default: searched for. The host builder looks in `$CUDA_HOME`,
    `$CUDA_PATH`, `/usr/local/cuda*` and beside the `nvcc` on `PATH`."""
    route: Annotated[Text, Keyword, Choice] = AUTO
    """`auto`, `compile`, or onto the official binaries: `graft` Python, or `splice` C++ too."""
    base_wheel: FilePath | None = None
    """The official wheel to graft or splice onto. Default: downloaded."""


class WheelConfig(Section):
    label: Label | None = None
    """The end of the version, such as `"acme.1"`. Default: `k` and a hash."""
    version: WholeVersion | None = None
    """The whole version, such as `"2.0.0+cu117"`."""
    cuda_libs: Annotated[CudaLibs, Keyword] = "bundle"
    """How the wheel gets NVIDIA's libraries: `bundle`, `pip`, `system` or `static`."""
    exclude: Annotated[tuple[Text, ...], Words] = ()
    """Patterns of libraries to leave to the system, such as `"libmpi*"`."""
    glibc: Dotted | None = None
    """The oldest glibc that the wheel must run on, such as `"2.28"`."""
    driver: Annotated[Dotted, OrWhole] | None = None
    """The oldest driver that it must run on, such as `"470"`."""


class DockerConfig(Section):
    packages: Annotated[tuple[Package, ...], Words] = ()
    """System packages to add to the image."""
    network: Text | None = None
    """The container's network, such as `"host"`. Default: the engine's own."""
    proxy: Text | None = None
    """The container's proxy. Default: your `http_proxy` and `https_proxy`."""
    ca_bundle: FilePath | None = None
    """A file of certificates to trust besides the public authorities."""


class TestConfig(Section):
    commands: Annotated[tuple[Text, ...], Several] = ()
    """Your own tests: lines for the shell, run in the wheel's environment. They have no time limit,
    and run on the machine with your variables. Where a container supplies the wheel's libraries,
    they run in it, and see just `folder`."""
    requires: Annotated[tuple[Required, ...], Several] = ()
    """What pip installs for them. It may not replace torch."""
    folder: FilePath | None = None
    """Where they run. Default: the config's folder. One with a `torch/` package is refused, since
    Python would import that."""
    image: Image | None = None
    """The container of smoke, or `"host"` for none. Default: the catalog's."""

    @model_validator(mode="before")
    @classmethod
    def _beside_the_config(cls, table: Any) -> Any:
        return (
            {"folder": ".", **table} if isinstance(table, dict) and "commands" in table else table
        )


class CacheConfig(Section):
    remote: CacheAddress | None = None
    """The address of a compiler cache that a team shares. It is ccache's `remote_storage`:
    `redis://[[USER:]PASSWORD@]HOST[:PORT][/DB]`, `http://[USER:PASSWORD@]HOST[:PORT]/PATH` with GET
    and PUT, or, except for the docker builder, `file:///PATH`. Attributes such as `|read-only` may
    follow."""
    farm: FarmAddress | None = None
    """The address of an sccache-dist scheduler. Only `linux-x86_64` targets use it. Jobs are then
    this machine's plus the workers' cores, up to eight times its own, since it still preprocesses
    and links."""


class PackageConfig(Section):
    name: Project | None = None
    """`torchvision`, `torchaudio`, or with `url` any other. Default: from the source."""
    url: Location | None = None
    """A git URL, a folder or an archive to compile. Default: the package's repository."""
    commit: Ref | None = None
    """A tag, a branch or a hash. Default: what goes with torch, or the HEAD of `url`."""
    patches: Annotated[tuple[FilePath, ...], Several] = ()
    """Files or folders."""
    env: dict[EnvName, Annotated[Text, OrWhole]] = {}
    """Variables for its build, over those of `[build]`. `TORCH_CUDA_ARCH_LIST` here asks for fewer
    architectures."""

    @model_validator(mode="after")
    def _says_which(self) -> Self:
        if not (self.name or self.url):
            raise ValueError("a package needs a `name` or a `url`")
        return self


class Settings(Section):
    """The sections that may differ from target to target."""

    build: BuildConfig = BuildConfig()
    docker: DockerConfig = DockerConfig()
    wheel: WheelConfig = WheelConfig()
    test: TestConfig = TestConfig()

    def changed(self, section: str, **values: Any) -> Self:
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def overlaid(self, other: "Settings") -> Self:
        """With what `other` states. Its lists replace ours, and `env` merges by name."""
        result = self
        for name, section in other:
            if isinstance(section, Section) and name in type(self).model_fields:
                stated = {key: getattr(section, key) for key in section.model_fields_set}
                result = result.changed(name, **stated)
        return result.changed("build", env=self.build.env | other.build.env)

    def without_gpus(self) -> Self:
        return self.changed("build", arch=(), gpus=())


class Config(Settings):
    source: SourceConfig = SourceConfig()
    matrix: MatrixConfig = MatrixConfig()
    cache: CacheConfig = CacheConfig()
    packages: Annotated[tuple[PackageConfig, ...], Several] = ()
    target: Annotated[dict[Targets, Settings], DistinctTargets] = {}

    def tables_of(self, target: str) -> list[Settings]:
        return [table for pattern, table in self.target.items() if fnmatchcase(target, pattern)]

    def of_target(self, target: str) -> "Config":
        config = self.model_copy(update={"target": {}})
        for table in self.tables_of(target):
            config = config.overlaid(table)
        return config
