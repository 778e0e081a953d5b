"""The manual's examples run, its commands and links are valid, and its reference is complete."""

import importlib
import pkgutil
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import click
import keras
import numpy as np
import pytest
from click.testing import CliRunner

import keras_osr as osr
from keras_osr.methods import registry
from keras_osr_cli import main

ROOT = Path(__file__).parents[1]
PAGES = [
    path.relative_to(ROOT).as_posix()
    for pattern in ("README.md", "CONTRIBUTING.md", "docs/**/*.md")
    for path in sorted(ROOT.glob(pattern))
]
# A `text` block directly after a Python block is its expected output.
EXAMPLE_PATTERN = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def find_examples(page):
    return EXAMPLE_PATTERN.findall(read_page(page))


def find_shell_commands(page):
    """Returns the words of each command in the page's `sh` blocks."""
    script = "".join(re.findall(r"^```sh\n(.*?)^```", read_page(page), re.S | re.M))
    lines = [line.partition(" > ")[0] for line in script.replace("\\\n", " ").splitlines()]
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def get_option_names(command):
    options = [option for option in command.params if isinstance(option, click.Option)]
    return {name for option in options for name in option.opts + option.secondary_opts}


def assert_recognizes_digits(recognizer, digits):
    result = recognizer.recognize(digits.x_test.reshape(-1, *recognizer.input_shape[1:]))
    is_known = digits.y_test != osr.UNKNOWN
    assert np.mean(result.closest[is_known] == digits.y_test[is_known]) > 0.85
    assert np.mean(result.labels[is_known] != osr.UNKNOWN) == pytest.approx(0.95, abs=0.045)
    assert osr.metrics.auroc(digits.y_test, result.scores) > 0.75


def compute_accuracy(model, x, y):
    return np.mean(np.argmax(model(x), axis=1) == y)


def check_readme(recognizer, digits, **_):
    assert_recognizes_digits(recognizer, digits)


def check_quickstart(loaded, digits, **_):
    assert_recognizes_digits(loaded, digits)


def check_images(result, dataset, **_):
    assert np.mean(result.closest == dataset.labels) > 0.95


def check_recognizer(recognizer, calibration, digits, best, knn_auroc, **_):
    assert_recognizes_digits(recognizer, digits)
    assert_recognizes_digits(calibration.recognizer, digits)
    assert best in ("gen", "knn")
    assert knn_auroc > 0.75


def check_heads(history, **_):
    assert len(history.history["val_auroc"]) == 3
    assert history.history["val_known_accuracy"][-1] > 0.85


def check_evaluation(evaluation, axes, **_):
    assert evaluation.metrics["auroc"] > 0.75
    assert "Digits 0 to 5" in Path("report.html").read_text(encoding="utf-8")
    assert all(ax.has_data() for ax in axes)


def check_saving(loaded, digits, labels, scores, **_):
    assert_recognizes_digits(loaded, digits)
    expected = loaded.recognize(digits.x_test)
    np.testing.assert_array_equal(labels, expected.labels)
    np.testing.assert_allclose(scores, expected.scores, atol=1e-4)


def check_scikit_learn(best, X_test, y_test, **_):
    accept_rate = np.mean(best.predict(X_test[y_test != "unknown"]) != "unknown")
    assert accept_rate == pytest.approx(0.955, abs=0.005)


def check_augmentation(classifier, digits, soft_labels, **_):
    assert compute_accuracy(classifier, digits.x_held_out, digits.y_held_out) > 0.6
    np.testing.assert_allclose(np.sum(soft_labels, axis=1), 1, rtol=1e-5)


def check_benchmarks(result, **_):
    assert len(list(Path("smoke_test/mnist").glob("linear-knn-split0-*.json"))) == 1
    assert result["notes"] == ["Smoke test on 8 x 8 digits, not MNIST"]


def check_custom(model, recognizer, x_train, digits, **_):
    assert compute_accuracy(model, x_train, digits.y_train) > 0.8
    class_means = [x_train[digits.y_train == label].mean(axis=0) for label in range(6)]
    np.testing.assert_allclose(recognizer.scorer.means.numpy(), class_means, atol=1e-5)


def check_metrics(logs, model, digits, **_):
    expected = osr.metrics.auroc(digits.y_test, osr.scorers.GEN().predict(model(digits.x_test)))
    assert logs["auroc"] == pytest.approx(expected, abs=1e-3)


# Each function receives the variables that the page's examples define.
VARIABLE_CHECKS = {
    "README.md": check_readme,
    "docs/quickstart.md": check_quickstart,
    "docs/guides/images.md": check_images,
    "docs/guides/recognizer.md": check_recognizer,
    "docs/guides/heads.md": check_heads,
    "docs/guides/evaluation.md": check_evaluation,
    "docs/guides/saving.md": check_saving,
    "docs/guides/scikit-learn.md": check_scikit_learn,
    "docs/guides/augmentation.md": check_augmentation,
    "docs/guides/benchmarks.md": check_benchmarks,
    "docs/guides/custom.md": check_custom,
    "docs/concepts/metrics.md": check_metrics,
}


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(find_examples, PAGES)))
def test_examples_produce_documented_results(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_REGISTERED", {})
    keras.utils.set_random_seed(0)
    namespace = {"__name__": "__main__"}
    outputs = []
    for code, expected_output in find_examples(page):
        exec(compile(code, page, "exec"), namespace)
        actual_output = capsys.readouterr().out
        if expected_output:
            outputs.append((actual_output, expected_output))
    if page in VARIABLE_CHECKS:
        VARIABLE_CHECKS[page](**namespace)
    assert [actual for actual, _ in outputs] == [expected for _, expected in outputs]


def test_every_manual_page_with_examples_has_expected_output():
    pages = {page for page in PAGES if find_examples(page)} - {"CONTRIBUTING.md"}
    assert set(VARIABLE_CHECKS) <= pages
    assert {page for page in pages if any(output for _, output in find_examples(page))} == pages


@pytest.mark.parametrize("page", list(filter(find_shell_commands, PAGES)))
def test_shell_commands_use_existing_options_scripts_and_extras(page):
    project = tomllib.loads(read_page("pyproject.toml"))["project"]
    for words in find_shell_commands(page):
        options = {word for word in words if word.startswith("-")}
        if words[0] == "keras-osr":
            assert options <= get_option_names(main.commands[words[1]]), words
        for word in words:
            if re.fullmatch(r"(benchmarks|examples)/.*\.py", word):
                source = read_page(word)
                assert all(f'"{option}"' in source for option in options), words
            if match := re.fullmatch(r"\.\[(.*)\]", word):
                assert set(match[1].split(",")) <= set(project["optional-dependencies"]), words


@pytest.mark.parametrize("name", main.commands)
def test_command_reference_matches_click_options(name):
    section = read_page("docs/cli.md").split(f"\n## {name}\n")[1].split("\n## ")[0]
    documented = set(re.findall(r"`(--?[a-z][a-z-]*)", section))
    # The page lists `--quiet` once for all commands, and `--download` is the default.
    assert documented == get_option_names(main.commands[name]) - {"-q", "--quiet", "--download"}


# `mkdocs build --strict` validates the links of the pages under docs/.
@pytest.mark.parametrize("page", [page for page in PAGES if not page.startswith("docs/")])
def test_local_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_page(page)):
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(path or page), re.M)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs, path


def test_results_page_matches_result_files(tmp_path):
    page = shutil.copy(ROOT / "docs" / "results.md", tmp_path)
    directory = ROOT / "benchmarks" / "results" / "papers"
    result = CliRunner().invoke(main, ["table", str(directory), "--update", page])
    assert result.exit_code == 0, result.output
    assert Path(page).read_text(encoding="utf-8") == read_page("docs/results.md")


@pytest.fixture(scope="module")
def site_directory(run_python, tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    run_python("-m", "mkdocs", "build", "--site-dir", directory, cwd=ROOT)
    return directory


@pytest.mark.slow
def test_api_reference_covers_every_exported_name(site_directory):
    subpackages = [
        f"keras_osr.{module.name}"
        for module in pkgutil.iter_modules(osr.__path__)
        if not module.name.startswith("_")
    ]
    for package in ["keras_osr", *subpackages]:
        html = (site_directory / "reference" / f"{package}.html").read_text(encoding="utf-8")
        expected = {f"{package}.{name}" for name in importlib.import_module(package).__all__}
        assert expected - set(subpackages) == set(re.findall(r'<h2 id="(keras_osr[\w.]+)"', html))


@pytest.mark.slow
def test_site_loads_no_remote_assets(site_directory):
    html = "".join(path.read_text(encoding="utf-8") for path in site_directory.rglob("*.html"))
    urls = set(re.findall(r'<(?:link|script|img|iframe)\b[^>]*?(?:href|src)="([^"]*)"', html))
    assert any(url.endswith(".css") for url in urls)
    assert [url for url in urls if "//" in url] == []
