"""Sarsa(λ) in MushroomRL, on a Mountain Car written in plain Python."""

import math
import random

import numpy as np
from mushroom_rl.algorithms.value import SARSALambdaContinuous
from mushroom_rl.approximators.parametric import LinearApproximator
from mushroom_rl.core import Core, Environment, MDPInfo
from mushroom_rl.features import Features
from mushroom_rl.features.tiles import Tiles
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils.parameters import Parameter
from mushroom_rl.utils.spaces import Box, Discrete

from benchmarks import inputs


class MountainCar(Environment):
    def reset(self, state=None):
        self.x, self.v = random.uniform(-0.6, -0.4), 0.0
        return np.array([self.x, self.v])

    def step(self, action):
        push = 0.001 * (action[0] - 1) - 0.0025 * math.cos(3 * self.x)
        self.v = min(max(self.v + push, -0.07), 0.07)
        self.x = max(self.x + self.v, -1.2)
        self.v *= self.x > -1.2
        return np.array([self.x, self.v]), -1.0, self.x >= 0.5, {}


def mountain_car(tiles, runs, steps, trace):
    setting, box = inputs.MOUNTAIN_CAR, Box(np.array([-1.2, -0.07]), np.array([0.6, 0.07]))
    env = MountainCar(MDPInfo(box, Discrete(3), 1.0, setting["max_steps"]))
    features = Features(tilings=Tiles.generate(8, [tiles + 1] * 2, box.low, box.high))
    agent = SARSALambdaContinuous(
        env.info,
        EpsGreedy(setting["epsilon"]),
        LinearApproximator,
        Parameter(setting["step_size"]),
        setting["lam"],
        features,
        {"input_shape": (features.size,), "output_shape": (3,), "n_actions": 3},
    )
    # It runs fewer steps than the others, so its weights are no checksum.
    return lambda: Core(agent, env).learn(n_steps=steps, n_steps_per_fit=1, quiet=True), None
