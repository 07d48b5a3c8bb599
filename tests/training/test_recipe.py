"""Recipe overrides, as given with `--set`."""

import json
from dataclasses import replace

import pytest

from rssr.errors import RssrError
from rssr_training.engine.recipe import apply_overrides, deserialize_recipe, serialize_recipe
from rssr_training.engine.recipes import RECIPES
from rssr_training.networks.fast import FastConfig


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.batchsize": 4}, "Unknown recipe key 'data.batchsize'.*data.batch_size"),
        ({"diet.patches": 4}, "Unknown recipe key 'diet.patches'"),
        ({"data": 4}, "Unknown recipe key 'data'"),
        ({"steps": "many"}, "'many' for the recipe key steps"),
        ({"steps": None}, "None for the recipe key steps"),
        ({"minutes": "ten"}, "'ten' for the recipe key minutes"),
        ({"data.scales": [2.5]}, "2.5 for the recipe key data.scales"),
        ({"network.layers": True}, "True for the recipe key network.layers"),
        ({"validation_presets": ["x5 clean"]}, "Unknown preset 'x5 clean'"),
    ],
)
def test_invalid_override_is_rejected(overrides, message):
    with pytest.raises(RssrError, match=message):
        apply_overrides(RECIPES["fast"], overrides)


def test_overrides_accept_nested_keys_lists_and_integers_for_floats():
    recipe = apply_overrides(RECIPES["fast"], {"network.label_weight": 1, "data": {"scales": [2, 3]}})
    assert recipe == replace(
        RECIPES["fast"],
        network=FastConfig(label_weight=1.0),
        data=replace(RECIPES["fast"].data, scales=(2, 3)),
    )
    assert apply_overrides(recipe, {"network.label_weight": 0.5}).network.label_weight == 0.5


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_survives_json_round_trip(name):
    assert deserialize_recipe(json.loads(json.dumps(serialize_recipe(RECIPES[name])))) == RECIPES[name]
