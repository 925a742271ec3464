"""Finds the models and the data of a sweep, each once. A dry run goes on without those it cannot get."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from transformers import PreTrainedConfig

from kdbench.console import counted
from kdbench.digests import digest_file, digest_values
from kdbench.errors import UnavailableError, UserError
from kdbench.models.heads import own_classes
from kdbench.models.masked_lm import require_masked_lm
from kdbench.models.metadata import ModelMetadata, load_metadata
from kdbench.models.sources import ModelSource, pin
from kdbench.sweep.compose.config import Config, TeacherConfig
from kdbench.sweep.planning.class_shares import describe_shares
from kdbench.tasks.augment.glove import WordVectors
from kdbench.tasks.config import DataSpec, TaskConfig
from kdbench.tasks.data import TaskData, load_task, load_unlabeled
from kdbench.tasks.kinds.catalog import kind_of
from kdbench.tasks.kinds.declarations import saved_thresholds
from kdbench.tasks.kinds.tables.task import read_task, read_unlabeled, stand_in_task
from kdbench.tasks.split import Split, shared_rows
from kdbench.tasks.table.config import ReadOptions, TableTask, TableTeacherKeys
from kdbench.tasks.table.scans import ReadyTeacher
from kdbench.tasks.table.task import Remarks
from kdbench.training.spec import AugmentSpec, UnlabeledSpec

Found = TypeVar("Found")

_GLOVE_LINES_CHECKED = 100


@dataclass(frozen=True)
class PlannedData:
    """A task's data as planning knows it: its spec, its digest and, if they could be read, its rows."""

    spec: DataSpec
    digest: str
    rows: TaskData | None  # None in a dry run that cannot get them

    @property
    def has_known_labels(self) -> bool:
        return self.rows is not None or not self.spec.task.tables


@dataclass
class InputResolver:
    """Resolves the models and the data that configs name, and caches each result."""

    cache_dir: Path
    dry_run: bool
    skipped: list[str] = field(default_factory=list)  # the checks that a dry run could not make
    remarks: Remarks = field(default_factory=Remarks)
    rows_by_digest: dict[str, TaskData] = field(default_factory=dict)
    _found: dict[Hashable, Any] = field(default_factory=dict)

    def model(
        self, checkpoint: str, revision: str | None, key: str
    ) -> tuple[ModelSource, ModelMetadata | None]:
        """Returns a checkpoint's pinned source and its metadata. `key` is the config key to blame.

        A dry run that cannot get the model has a placeholder source and no metadata.
        """
        metadata = self._once(
            (checkpoint, revision),
            lambda: load_metadata(pin(checkpoint, revision, key), key),
            f"the layers, tokenizer and head of {checkpoint}",
        )
        if metadata is None:
            return ModelSource(
                checkpoint=checkpoint, folder=Path(), version=f"{checkpoint}@{revision}", on_hub=True
            ), None
        return metadata.source, metadata

    def teacher_model(self, teacher: TeacherConfig) -> tuple[ModelSource, ModelMetadata | None]:
        if teacher.checkpoint is None:
            raise UserError("teacher.checkpoint is not set. Give the hub id or the folder of the teacher.")
        return self.model(teacher.checkpoint, teacher.revision, "teacher.checkpoint")

    def data(self, config: Config) -> PlannedData:
        """Returns the config's task, with its rows loaded."""
        folder = Path(config.data_dir) if config.data_dir else None
        found = self._task(config.task, config.teacher)
        task = found if isinstance(found, TaskConfig) else stand_in_task(found)
        spec = DataSpec(task=task, data_dir=folder, max_train=config.max_train, max_eval=config.max_eval)
        if folder and task.files and not task.files.bundled and not folder.is_dir():
            raise UserError(
                f"data_dir: {folder} is not a folder. Set data_dir (or KDBENCH_DATA) to the folder "
                f"that holds {task.files.folder}/, or to null for the Hugging Face hub."
            )
        key = spec.model_dump_json()
        rows = (
            self._once(key, lambda: self._load(spec), f"the rows of {task.name}") if task is found else None
        )
        return PlannedData(spec, rows.digest if rows else digest_values(key), rows)

    def unlabeled(self, config: Config, data: PlannedData) -> UnlabeledSpec | None:
        """Returns the spec of `task.unlabeled`, or None if that is not set."""
        if (name := config.task.unlabeled) is None:
            return None
        read_options = config.task.reading if isinstance(config.task, TableTask) else ReadOptions()

        def find() -> UnlabeledSpec | None:
            if data.rows is None:
                return None
            file = None
            if name != "rest":
                file = read_unlabeled(name, data.spec.task, read_options, self.cache_dir, self.remarks)
            rows = load_unlabeled(data.spec, file, self.cache_dir)
            if file:
                self._warn_of_shared_rows("task.unlabeled", rows, data.rows.scored)
            return UnlabeledSpec(file=file, digest=rows.digest, rows=len(rows))

        found = self._once((name, read_options, data.spec.model_dump_json()), find, f"the rows of {name}")
        return found or UnlabeledSpec(file=None, digest=name)

    def augmentation(self, config: Config, task: TaskConfig) -> AugmentSpec | None:
        """Returns the checked spec of the augmentation, or None without `augment`."""
        if not config.augment:
            return None
        if config.teacher.from_table:
            raise UserError("augment: a table has no teacher's answers for new texts. Set augment=false.")
        if not kind_of(task).can_augment:
            raise UserError(f"augment: new words would spoil the answers of {task.name}. Set augment=false.")
        options, key = config.augmentation, "augmentation.checkpoint"
        source, metadata = self.model(options.checkpoint, options.revision, key)
        if metadata:
            require_masked_lm(metadata, key)
        if glove := Path(options.glove) if options.glove else None:
            self._once(glove, lambda: WordVectors(glove, _GLOVE_LINES_CHECKED), "")
        return AugmentSpec(
            **options.model_dump(include={"candidates", "p", "seed"}),
            source=source,
            copies=options.copies or task.augment_copies,
            glove=glove,
            glove_digest=digest_file(glove) if glove else None,
        )

    def _task(self, keys: TaskConfig | TableTask, teacher: TeacherConfig) -> TaskConfig | TableTask:
        """Returns the task, or the keys as they are if a dry run lacks their table or their teacher."""
        if isinstance(keys, TaskConfig):
            if teacher.from_table:
                raise UserError(
                    f"teacher=table reads your own file, but {keys.name} is built in. Set task=table."
                )
            extra = {name: str(Path(file or "").expanduser().resolve()) for name, file in keys.extra.items()}
            # The unlabelled rows are the student's alone.
            return keys.model_copy(update={"unlabeled": None, "extra": extra})
        ready, key = None, (keys, None if teacher.finetune else teacher)
        if teacher.from_table:
            ready = ReadyTeacher(teacher.labels, table=teacher.part(TableTeacherKeys))
        elif not teacher.finetune:
            ready = ReadyTeacher(
                teacher.labels,
                lambda: own_classes(self._config_of(teacher)),
                model_thresholds=lambda: saved_thresholds(vars(self._config_of(teacher))),
            )
        found = self._once(key, lambda: read_task(keys, self.cache_dir, self.remarks, ready), "the columns")
        return found or keys

    def _config_of(self, teacher: TeacherConfig) -> PreTrainedConfig:
        metadata = self.teacher_model(teacher)[1]
        if metadata is None:
            raise UnavailableError(f"the classes of {teacher.checkpoint} are not known")
        return metadata.config

    def _load(self, spec: DataSpec) -> TaskData:
        data = load_task(spec, self.cache_dir)
        self.rows_by_digest[data.digest] = data
        if spec.task.tables:
            counts = (f"{len(split):,} {name}" for name, split in data.splits.items())
            limits = [f"{key}={limit}" for key in ("max_train", "max_eval") if (limit := getattr(spec, key))]
            under = f", with {' and '.join(limits)}" if limits else ""
            self.remarks.notes.append(f"rows in use: {', '.join(counts)}{under}")
            self._warn_of_shared_rows("task.train", data.train, data.scored)
        elif spec.task.holdout or spec.task.extra:
            counts = (f"{len(split):,} {name}" for name, split in data.splits.items())
            self.remarks.notes.append(f"rows of {spec.task.name} in use: {', '.join(counts)}")
            self._warn_of_shared_rows(
                "train", data.train, {name: data.scored[name] for name in spec.task.extra}
            )
        self.remarks.notes += describe_shares(data)
        return data

    def _warn_of_shared_rows(self, key: str, train: Split, scored: dict[str, Split]) -> None:
        for name, split in scored.items():
            if shared := shared_rows(train, split):
                self.remarks.warnings.append(
                    f"{key} and {name} share texts: {counted(shared, 'row')} of the {len(split):,} in "
                    f"{name}. The {name} scores may be too high. Remove the duplicates."
                )

    def _once(self, key: Hashable, find: Callable[[], Found], check: str) -> Found | None:
        """Returns `find()`, cached by `key`. If it is unavailable, a dry run skips `check` and gets None."""
        if key not in self._found:
            try:
                self._found[key] = find()
            except UnavailableError as error:
                if not self.dry_run:
                    raise
                self._found[key] = None
                self.skipped.append(f"{check} ({error})")
        found: Found | None = self._found[key]
        return found
