import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from lowshot_d2 import errors
from lowshot_d2.data import sources

from .support import TINY, dump, load, lowshot, same_weights, train

ROOT = Path(__file__).parents[1]


def test_help_imports_nothing_heavy():
    code = "import sys, lowshot_d2.cli as c; c.build_parser(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_commands_that_run_no_model_do_not_load_torch(drawn, tiny_run, tmp_path):
    run, val, found = shutil.copytree(tiny_run, tmp_path / "run"), drawn / "val.json", "found.json"
    lowshot("predict", run, val, "--out", tmp_path / found)
    code = "import sys, lowshot_d2.cli as c; sys.modules['torch'] = None; c.main()"
    for words, said in [
        (["split", val, "--shots", "1", "--out", "few"], "unlabeled.txt"),
        (["check", "--boxes", drawn / "boxes.json", "--val", val], "Nothing stands in the way"),
        (["eval", val, found], "AP50"),
        (["report", run], "report.html"),
    ]:
        command = [sys.executable, "-c", code, *words]
        assert said in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_no_folder_hides_a_data_set_of_detectron2s():
    code = "import lowshot_d2.compat; from detectron2.data import DatasetCatalog as c; print(*c)"
    names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert len(names) > 20
    assert [name for name in names if not sources.DETECTRON2_NAME.fullmatch(name)] == []


def test_without_detectron2_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(SystemExit, match="conda install -c conda-forge detectron2"):
        lowshot("demo")


def test_the_demo_prints_the_table_and_saves_pictures(tmp_path, capsys):
    lowshot("demo", "--out", tmp_path, *TINY)
    assert capsys.readouterr().out.split()[:5] == [
        *("(coco)", "boxes-only", "round-1", "round-2", "final")
    ]
    pictures = list((tmp_path / "pictures").iterdir())
    assert len(pictures) == 60
    assert Image.open(pictures[0]).size == (448, 336)


def test_a_moved_run_scores_the_same_by_every_route(drawn, real_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("LOWSHOT_CACHE", str(tmp_path / "no cache"))
    run = shutil.copytree(real_run, tmp_path / "run", ignore=shutil.ignore_patterns("stages"))
    lowshot("predict", run, drawn / "val.json", "--out", tmp_path / "found.json")
    expected = load(run / "results.json")["final"]["AP50"]
    assert expected > 0
    for result in (run, tmp_path / "found.json"):
        capsys.readouterr()
        lowshot("eval", drawn / "val.json", result, "--json")
        assert json.loads(capsys.readouterr().out)["AP50"] == pytest.approx(expected, abs=1e-3)


def test_detections_use_the_inputs_own_ids(drawn, tiny_run, tmp_path):
    document = load(drawn / "val.json")
    ids = {c["name"]: 100 - c["id"] for c in document["categories"]}
    document["categories"] = [{"id": i, "name": name} for name, i in ids.items()]
    lowshot("predict", tiny_run, dump(tmp_path / "v.json", document), "--out", tmp_path / "d.json")
    rows = load(tmp_path / "d.json")
    assert {(r["category_name"], r["category_id"]) for r in rows} == set(ids.items())
    assert {(r["image_id"], r["file_name"]) for r in rows} == {
        (image["id"], image["file_name"]) for image in document["images"]
    }


def test_predict_does_not_overwrite_annotations(drawn, tiny_run, tmp_path):
    labels = shutil.copy(drawn / "val.json", tmp_path)
    with pytest.raises(SystemExit, match="exists and holds no detections"):
        lowshot("predict", tiny_run, labels, "--out", labels)
    assert load(Path(labels)) == load(drawn / "val.json")


def test_validation_images_are_kept_out_of_training(drawn, tiny_run, tmp_path, capsys):
    copy = shutil.copy(load(drawn / "val.json")["images"][0]["file_name"], tmp_path / "copy.jpg")
    (tmp_path / "tags.csv").write_text((drawn / "tags.csv").read_text() + f"{copy},fish\n")
    run = train(drawn, tmp_path / "run", tags=tmp_path / "tags.csv", val=drawn / "val.json")
    assert "1 tagged images are also in the validation set" in capsys.readouterr().err
    assert same_weights(run, tiny_run)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["SOLVER.SPEED", "1"], "SOLVER.SPEED is not a config key"),
        (["SOLVER.BASE_LR", "fast"], "SOLVER.BASE_LR cannot be 'fast'"),
        (["SOLVER.BASE_LR"], "KEY VALUE pairs"),
        (["DLWL.COUNTS", "many"], r"DLWL.COUNTS cannot be 'many'. Choose from \['average'"),
        (["MODEL.ROI_HEADS.NAME", "Res5ROIHeads"], "cannot train on tags"),
    ],
)
def test_a_bad_setting_is_one_message_before_any_training(drawn, tmp_path, settings, message):
    with pytest.raises(SystemExit, match=message):
        train(drawn, tmp_path, *settings, tags=drawn / "tags.csv")
    assert not list(tmp_path.rglob("*.pth"))


def test_a_config_key_without_a_value_is_refused(drawn, tmp_path):
    (tmp_path / "mine.yaml").write_text("SOLVER:\n  BASE_LR:\n")
    with pytest.raises(SystemExit, match=r"SOLVER\.BASE_LR has no value"):
        train(drawn, tmp_path, config=tmp_path / "mine.yaml")


def test_train_net_trains_the_same_model_and_evaluates_it(drawn, tiny_run, tmp_path):
    data = {"TRAIN": "boxes.json", "TAGS": "tags.csv", "TEST": "val.json"}
    settings = [w for k, v in data.items() for w in (f"DATASETS.{k}", repr((str(drawn / v),)))]

    def train_net(*flags):
        command = [sys.executable, ROOT / "tools" / "train_net.py", *flags, "--config-file"]
        command += [ROOT / "projects/DLWL/configs/dlwl.yaml", "OUTPUT_DIR", tmp_path]
        return subprocess.run([*command, *settings, *TINY], capture_output=True, text=True)

    assert train_net().returncode == 0
    assert same_weights(tmp_path, tiny_run)
    assert "Pass --resume" in train_net().stderr
    (line,) = (x for x in train_net("--eval-only", "--resume").stdout.split("\n") if "APl" in x)
    assert line.split()[1] == f"{load(tiny_run / 'results.json')['final']['APl']:.1f}"
