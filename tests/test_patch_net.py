import pytest
import torch
import torch.nn.functional as F
from detectron2.modeling import build_backbone, build_model
from hypothesis import given
from hypothesis import strategies as st

from lowshot_d2.config import load_config
from lowshot_d2.engine import weights
from lowshot_d2.engine.patch_stage import patch_records
from lowshot_d2.modeling.localisers import SideLocaliser
from lowshot_d2.modeling.patch_net import KIN, PLACE, PatchNet

from .support import TINY, boxed, final_weights


def test_untaught_it_keeps_the_first_inputs_cosines():
    torch.manual_seed(0)
    patches = F.normalize(torch.randn(5, 6, 3) @ torch.randn(3, 12), dim=2)  # of rank 3
    net = PatchNet(12 + 7, kin=4, hidden=8)
    net.align(patches.flatten(0, 1))
    output = net([patches, torch.randn(5, 6, 7)])
    kin, flat = output[KIN].flatten(0, 1), patches.flatten(0, 1)
    torch.testing.assert_close(kin @ kin.T, flat @ flat.T)
    assert not output[PLACE].any()


def test_rough_boxes_teach_it_that_a_head_and_a_body_are_one_thing():
    """They start as unlike each other as either is unlike the ground."""
    torch.manual_seed(0)
    ground, head, body = torch.eye(3)
    scene = ground.repeat(16, 16, 1)
    scene[4:8, 5:11], scene[8:12, 5:11] = head, body
    net = PatchNet(3, kin=3, hidden=16)
    net.align(scene.flatten(0, 1))
    optimizer = torch.optim.Adam(net.parameters(), 0.005)
    for _ in range(200):
        optimizer.zero_grad()
        box = torch.Tensor([[5, 4, 11, 12]]) + torch.randn(1, 4) / 2
        sum(net.losses([scene], box).values()).backward()
        optimizer.step()
    output = net([torch.eye(3)[None]])
    ground, head, body = output[KIN][0]
    assert head @ body > 0.7
    assert max(head @ ground, body @ ground) < 0.1
    assert output[PLACE][0, 1:, 1].tolist() == pytest.approx([-0.5, 0.5], abs=0.2)


def test_in_a_mirrored_view_left_becomes_right():
    model = build_model(load_config("boxes", TINY))
    torch.nn.init.normal_(model.patch_net.output.weight)
    image = 255 * torch.rand(3, 48, 80)
    plain, mirrored = (model.extract([{"image": image, "flip": f}])[1] for f in (False, True))
    assert plain[PLACE].all()
    assert torch.equal(mirrored[KIN].flip(3), plain[KIN])
    assert torch.equal(mirrored[PLACE].flip(3), plain[PLACE] * torch.Tensor([[[-1]], [[1]]]))


@given(st.integers(0, 2**31))
def test_the_localiser_treats_left_and_right_alike(seed):
    torch.manual_seed(seed)
    localiser = SideLocaliser(3, torch.tensor([0, 1, 1, 1, 1, 0]), hidden=8)
    torch.nn.init.normal_(localiser.kinds)
    grids, places, sizes = torch.randn(2, 3, 6, 6), torch.randn(2, 2, 6, 6), torch.randn(2, 2, 8)
    left, top, right, bottom, fit = localiser(grids, places, sizes).T
    mirrored = localiser(grids.flip(3), places.flip(3) * torch.Tensor([[[-1]], [[1]]]), sizes)
    torch.testing.assert_close(mirrored, torch.stack([-right, top, -left, bottom, fit], 1))


@pytest.mark.parametrize(
    ("boxed_images", "pool_images", "taught_on"), [(60, 99, 0), (60, 100, 100), (400, 0, 400)]
)
def test_it_learns_from_enough_images_and_never_from_a_few_boxed_ones(
    boxed_images, pool_images, taught_on
):
    good, unsure, empty = boxed("a", [([0, 0, 9, 9], 0)], [([0, 0, 9, 9], 0)], []).records
    unsure["annotations"][0]["unsure"] = True
    pool = [good] * pool_images + [unsure, empty]
    assert len(patch_records(load_config("boxes"), [good] * boxed_images, pool)) == taught_on


def test_only_its_own_stage_changes_it(tiny_run):
    taught = weights.load(tiny_run / "stages" / "round_2" / "patches" / "model.pth")["model"]
    before = weights.load(tiny_run / "stages" / "boxes_only" / "model.pth")["model"]
    assert not before["patch_net.output.weight"].any()
    assert taught["net.output.weight"].any()
    final = final_weights(tiny_run)
    assert all(torch.equal(final[f"patch_{name}"], value) for name, value in taught.items())


@pytest.mark.parametrize(("name", "layers"), [("test_vit", [5, 3]), ("test_resnet", [3, 3])])
def test_the_earlier_layer_has_the_last_ones_stride(name, layers):
    backbone = build_backbone(load_config("boxes", [*TINY, "MODEL.TIMM.NAME", name]))
    assert list(backbone.layers_by_output.values()) == layers
    first, second = backbone(torch.rand(1, 3, 64, 64)).values()
    assert first.shape == second.shape
    assert torch.equal(first, second) == (layers[0] == layers[1])
