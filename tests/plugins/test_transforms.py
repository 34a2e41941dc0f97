"""Values worked out on paper. Shapes and kinds are the conformance test's business."""

import numpy as np
import pytest
import torch
from PIL import Image

import shapewright
from experiments import box, clock, discrete, echo, first_batch, only, training, written
from shapewright_plugins.transforms.images.functions import resize

pytestmark = pytest.mark.trains

PICTURE = box({"channel": 3}, {"height": 8}, {"width": 8}, dtype="uint8")


def on_the_clock(*transforms, **options):
    return first_batch(clock(sections={"transforms": list(transforms)}, **options))


def with_and_without(observation, *transforms, **options):
    specs = {"observation": observation, "action": discrete(2)}
    configs = [echo(specs, transforms=list(chain), **options) for chain in (transforms, ())]
    return [first_batch(config)["team"] for config in configs]


def test_stacked_frames_are_consecutive_and_cleared_at_a_reset():
    batch = on_the_clock({"type": "stack_frames", "n": 3}, length=3)[0]
    assert batch["team", "observation"][:, 0, :, 1].tolist() == [
        [0, 0, 0],
        [0, 0, 1],
        [0, 1, 2],
        [0, 0, 0],
        [0, 0, 1],
    ]
    assert batch["next", "team", "observation"][2, 0, :, 1].tolist() == [1, 2, 3]
    assert batch["team", "observation"][3, 0, :, 0].tolist() == [2, 2, 2]


@pytest.mark.parametrize(("axis", "shape"), [(None, (4, 3, 8, 8)), ("channel", (12, 8, 8))])
def test_frames_are_stacked_along_the_named_axis(axis, shape):
    stacked, plain = with_and_without(PICTURE, {"type": "stack_frames", "n": 4, "axis": axis})
    assert stacked["observation"].shape[3:] == shape
    frames = stacked["observation"][:, 2].reshape(2, 2, 4, 3, 8, 8)
    assert torch.equal(frames, plain["observation"][:, [0, 0, 1, 2]].transpose(1, 2))


def test_one_envs_reset_leaves_the_others_memory_alone():
    transforms = [{"type": "stack_frames", "n": 2}, {"type": "step_limit", "steps": 4}]
    with training(clock(steps=6, length=9, sections={"transforms": transforms})) as run:
        run.source.collector.env.simulators[0].env.length = 3
        batch = run.source.collector.collect()
    assert batch["team", "observation"][:, :, 0, 0, 1].tolist() == [
        [0, 0, 1, 0, 0, 1],
        [0, 0, 1, 2, 0, 0],
    ]
    assert batch["next", "truncated"][..., 0].tolist() == [[0] * 6, [0, 0, 0, 1, 0, 0]]


def test_a_step_limit_truncates_the_living_only():
    after = on_the_clock({"type": "step_limit", "steps": 2}, dies={"1": 1})[0]["next"]
    assert after["done"].flatten().tolist() == [0, 1, 0, 1, 0]
    assert after["team", "truncated"][1].flatten().tolist() == [1, 0]
    assert after["team", "terminated"][1].flatten().tolist() == [0, 1]
    assert after["team", "observation"][1, 0].tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        ({"type": "scale", "factor": -2, "offset": 1}, [-1, -7, -3]),
        ({"type": "clip", "low": 1.5, "high": 3}, [1.5, 3, 2]),
        ({"type": "pad", "axis": "dim0", "size": 5}, [1, 4, 2, 0, 0]),
        ({"type": "torchrl", "target": "ObservationNorm", "keys": ["team"], "output": {},
          "args": {"loc": 1, "scale": 2}}, [3, 9, 5]),
    ],
)  # fmt: skip
def test_the_second_agents_view_of_step_four(transform, expected):
    assert on_the_clock(transform)["team", "observation"][0, 4, 1].tolist() == expected


def test_agent_ids_are_joined_to_the_observation():
    batch = on_the_clock({"type": "agent_id"}, {"type": "concat"})
    assert batch["team", "observation"][0, 4].tolist() == [[1, 4, 1, 1, 0], [1, 4, 2, 0, 1]]


def test_normalize_counts_each_living_observation_once():
    transforms = [{"type": "normalize"}]
    with training(clock(steps=4, dies={"1": 2}, sections={"transforms": transforms})) as run:
        batch = run.source.collector.collect()
        (standardiser,) = run.source.collector.transforms.transforms[0].standardisers
    steps = torch.tensor([0, 1, 2, 3, 4, 0, 1], dtype=torch.float64)
    assert standardiser.count == 2 * len(steps)
    expected = (4 - steps.mean()) / steps.std(correction=0)
    assert batch["next", "team", "observation"][0, 3, 0, 1] == pytest.approx(expected.item())


def test_one_hot_counts_from_the_first_class():
    hot, plain = with_and_without(discrete(3, start=-1), {"type": "one_hot"})
    assert torch.equal(hot["observation"], torch.eye(3)[plain["observation"] + 1])


@pytest.mark.parametrize("before", [[], [{"type": "cast", "dtype": "float32"}]])
def test_to_image_moves_the_channels_though_all_sizes_coincide(before):
    picture = box({"height": 3}, {"width": 3}, {"channel": 3}, dtype="uint8")
    image, plain = with_and_without(picture, *before, {"type": "to_image"})
    assert torch.equal(image["observation"], plain["observation"].movedim(-1, -3) / 255)


def test_grayscale_and_resize_are_weighted_means():
    gray, plain = with_and_without(PICTURE, {"type": "grayscale"})
    red, green, blue = plain["observation"].double().unbind(-3)
    assert (
        gray["observation"][..., 0, :, :] - (0.299 * red + 0.587 * green + 0.114 * blue)
    ).abs().max() < 0.501
    small = box({"height": 2}, {"channel": 2}, {"width": 2})
    dot, plain = with_and_without(small, {"type": "resize", "height": 1, "width": 1})
    torch.testing.assert_close(
        dot["observation"], plain["observation"].mean((-3, -1), keepdim=True)
    )


def test_large_pictures_are_resized_each_on_its_own():
    large = box({"height": 600}, {"width": 600}, {"channel": 3})
    resize, tiny = {"type": "resize", "height": 1, "width": 1}, {"type": "mlp", "hidden": []}
    dot, plain = with_and_without(large, resize, model=tiny, steps=1)
    weights = 1 - (torch.arange(600) - 299.5).abs() / 600
    weights = weights / weights.sum()
    expected = torch.einsum("...hwc,h,w->...c", plain["observation"], weights, weights)
    torch.testing.assert_close(dot["observation"][..., 0, 0, :], expected)


def test_a_wide_picture_of_bytes_shrinks_to_within_one_shade_of_the_exact_result():
    wide = box({"height": 9}, {"width": 50}, {"channel": 3}, dtype="uint8")
    small, plain = with_and_without(wide, {"type": "resize", "height": 3, "width": 3})
    planes = plain["observation"].flatten(0, -4).permute(0, 3, 1, 2).double()
    exact = torch.nn.functional.interpolate(planes, (3, 3), mode="bilinear", antialias=True)
    assert (small["observation"].flatten(0, -4) - exact.permute(0, 2, 3, 1)).abs().max() <= 1


def test_images_are_held_as_bytes_and_sampled_as_the_very_floats_that_were_written():
    chain = [
        {"type": "to_image"},
        {"type": "resize", "height": 5, "width": 3},
        {"type": "grayscale"},
    ]
    with training(echo({"observation": PICTURE, "action": discrete(2)}, transforms=chain)) as run:
        list(run.train())
    (buffer,) = run.source.buffers
    assert buffer.allocated()["team.observation"].dtype == torch.uint8
    for key in [("team", "observation"), ("next", "team", "observation")]:
        assert torch.equal(buffer.contents()[key], run.source.batch[key])


def test_bytes_that_a_torchrl_transform_has_changed_are_no_longer_held_as_bytes():
    shift = {"type": "torchrl", "target": "ObservationNorm", "keys": ["team"], "output": {}}
    chain = [{"type": "to_image"}, {**shift, "args": {"loc": -0.5, "scale": 2}}]
    with training(echo({"observation": PICTURE, "action": discrete(2)}, transforms=chain)) as run:
        list(run.train())
    assert run.source.batch["team", "observation"].min() == -0.5
    assert torch.equal(
        run.source.buffers[0].contents()["team", "observation"],
        run.source.batch["team", "observation"],
    )


def test_a_reward_transform_on_samples_reaches_the_targets():
    args = {"clamp_min": 0, "clamp_max": 0.5, "in_keys": ["team.reward"]}
    clipping = {"type": "torchrl", "target": "RewardClipping", "args": args, "output": {}}
    with training(
        clock(sections={"buffer": {"transforms": [clipping]}}), "algorithm.gamma=0"
    ) as run:
        list(run.train())
    torch.testing.assert_close(
        run.source.batch["team", "value_target"], torch.full((2, 5, 2, 1), 0.5)
    )


def test_a_users_transform_is_found_beside_the_file():
    written("from torchrl.envs import Transform\nclass Mine(Transform): ...", "sub/my_transform.py")
    file = written(
        "transforms: [{type: torchrl, target: my_transform.Mine, output: {}}]", "sub/x.yaml"
    )
    with training(None, str(file), "collector.num_envs=1") as run:
        assert type(run.source.collector.transforms.transforms[0].transform).__name__ == "Mine"


def test_the_policy_reads_what_samples_are_turned_into():
    buffer = {"transforms": [{"type": "scale", "factor": 100}]}
    with training(clock(sections={"buffer": buffer}), "algorithm.epochs=1") as run:
        (metrics,) = run.train()
    assert run.source.buffers[0].contents()["team", "observation"].max() == 4
    assert next(run.source.samplers["team"].epoch())["next", "team", "observation"].max() == 500
    assert metrics["team/kl"] < 1e-7


@pytest.mark.parametrize(
    ("options", "code", "text"),
    [
        (
            {"target": "UnsqueezeTransform", "keys": ["team"], "args": {"dim": -1}},
            "S503",
            "is [2, 2, 3, 1] float32",
        ),
        ({"target": "UnsqueezeTransfrom"}, "S501", "did you mean `UnsqueezeTransform`?"),
        (
            {"target": "UnsqueezeTransform", "args": {"dims": -1}},
            "S501",
            "unexpected keyword argument",
        ),
        ({"target": "os.mkdir", "args": {"path": "made"}}, "S501", "is not a TorchRL transform"),
        (
            {"target": "ObservationNorm", "keys": ["team"]},
            "S501",
            "Loc/Scale have not been initialized",
        ),
    ],
)
def test_a_torchrl_transform_that_is_not_as_declared_stops_the_run(options, code, text):
    config = clock(sections={"transforms": [{"type": "torchrl", "output": {}, **options}]})
    with pytest.raises(shapewright.Fault) as stop:
        shapewright.run(written(config))
    assert only(stop.value).code == code
    assert only(stop.value).key.startswith("transforms.0")
    assert text in str(stop.value)


@pytest.mark.trains
@pytest.mark.parametrize("action", [discrete(3, start=1), box(2, low=5, high=6)], ids=str)
def test_the_last_action_is_zero_at_an_episodes_start_and_for_the_dead(action):
    config = echo({"observation": box(1), "action": action}, steps=4)
    config["env"]["args"] |= {"length": 3, "dies": {"1": 1}}
    team = first_batch(config | {"transforms": [{"type": "last_action"}]})["team"]
    taken = torch.eye(3)[team["action"] - 1] if "n" in action else team["action"]
    follows = torch.tensor([[0, 0], [1, 1], [1, 0], [0, 0]])[..., None]
    assert torch.equal(team["last_action"], taken.roll(1, 1) * follows)


@pytest.mark.trains
def test_an_agent_that_waits_for_its_turn_keeps_its_last_action():
    config = echo({"observation": box(1), "action": discrete(3)}, steps=4)
    config["env"] |= {"target": "toy_envs.echo_in_turns", "turn_based": True}
    config["env"]["args"]["length"] = 9
    team = first_batch(config | {"transforms": [{"type": "last_action"}]})["team"]
    first_move = torch.eye(3)[team["action"][:, 0, 0]]
    assert torch.equal(team["last_action"][:, 1:3, 0], torch.stack([first_move] * 2, 1))
    assert not team["last_action"][:, :2, 1].any()


@pytest.mark.parametrize("height", [1, 3, 12])
@pytest.mark.parametrize("width", [1, 2, 20])
def test_resize_agrees_with_pillow(height, width):
    for shape in [(1, 4), (4, 1), (4, 4), (9, 17)]:
        picture = np.random.default_rng(0).random(shape, np.float32)
        expected = Image.fromarray(picture).resize((width, height), Image.Resampling.BILINEAR)
        resized = resize(torch.from_numpy(picture), [-2, -1], [height, width], None, 0, 1)
        np.testing.assert_allclose(resized, expected, atol=1e-5)
