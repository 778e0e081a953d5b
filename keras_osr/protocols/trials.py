"""One method on one split: its recipe, its data, and its deviations from the paper."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from keras_osr.methods import Recipe
from keras_osr.methods.recipe_hash import describe_recipe, hash_json
from keras_osr.protocols.benchmarks import BENCHMARKS, PUBLISHED, Overrides, format_method_label
from keras_osr.protocols.datasets import DatasetSubset, ImageDataset
from keras_osr.protocols.evaluation import describe_threshold
from keras_osr.protocols.recipes import build_recipe
from keras_osr.protocols.splits import NUM_SPLITS, find_repeated_splits
from keras_osr_runtime.benchmark_results import Publication, Settings

_PAPER_ENCODER = "vgg32"


@dataclass(frozen=True, eq=False)
class Trial:
    benchmark_name: str
    split: int
    recipe: Recipe
    variant: Overrides
    overrides: Overrides
    encoder: str
    seed: int
    limit: int | None
    train: DatasetSubset
    held_out: DatasetSubset
    knowns: DatasetSubset
    unknowns: dict[str, DatasetSubset]

    def __str__(self) -> str:
        return f"{self.benchmark_name}, {self.settings['method']}, split {self.split}"

    @cached_property
    def settings(self) -> Settings:
        return Settings(
            benchmark=self.benchmark_name,
            method=format_method_label(self.recipe.name, self.overrides | self.variant),
            split=self.split,
            known=list(self.train.known),
            seed=self.seed,
            encoder=self.encoder,
            limit=self.limit,
            recipe=json.loads(json.dumps(describe_recipe(self.recipe))),  # As it is read back.
            data={dataset.name: dataset.fingerprint for dataset in self._datasets},
        )

    @property
    def model_key(self) -> str:
        """Equal for the trials of one call that can share a trained model."""
        train = self.train
        return hash_json([self.settings["recipe"], train.dataset.name, train.known, len(train)])

    @property
    def sizes(self) -> dict[str, int | dict[str, int]]:
        return {
            "train": len(self.train),
            "held_out": len(self.held_out),
            "known": len(self.knowns),
            "unknown": {name: len(subset) for name, subset in self.unknowns.items()},
        }

    @property
    def publication(self) -> Publication | None:
        label = format_method_label(self.recipe.name, self.variant)
        return PUBLISHED.get(self.benchmark_name, {}).get(label)

    def list_departures(self) -> Iterator[str]:
        """Yields the caveats for comparing this run with the published one."""
        benchmark = BENCHMARKS[self.benchmark_name]
        if benchmark.caveat:
            yield benchmark.caveat
        for first, second in find_repeated_splits(benchmark.splits) if benchmark.splits else []:
            yield f"Published splits {first} and {second} have the same known classes."
        if self.publication:
            if benchmark.splits:
                yield f"Published values are means of {NUM_SPLITS} splits."
            yield from self._list_recipe_departures(benchmark.dataset)
        if self.limit:
            yield f"Training was limited to {self.limit:,} images."
        if "macro_f1" in benchmark.reported:
            yield describe_threshold(self.recipe)
        for dataset in self._datasets:
            yield from dataset.list_departures()
        if missing := [name for name in benchmark.outliers if name not in self.unknowns]:
            yield f"Not evaluated, because the data is missing: {', '.join(missing)}."

    def _list_recipe_departures(self, dataset: str) -> Iterator[str]:
        recipe = self.recipe
        published = build_recipe(recipe.name, dataset, _PAPER_ENCODER, None, self.variant)
        if self.encoder != _PAPER_ENCODER:
            yield f"The encoder is {self.encoder}; the paper's is {_PAPER_ENCODER}."
        if recipe.epochs != published.epochs:
            yield f"Epochs: {recipe.epochs or 'auto'}; the published recipe has {published.epochs}."
        expected = published.to_dict() | {"epochs": recipe.epochs}
        if changed := [key for key, value in recipe.to_dict().items() if value != expected[key]]:
            yield f"The recipe differs from the published one in: {', '.join(changed)}."

    @property
    def _datasets(self) -> list[ImageDataset]:
        subsets = [self.train, self.knowns, *self.unknowns.values()]
        return list(dict.fromkeys(subset.dataset for subset in subsets))
