"""Trains Favor with a double DQN (van Hasselt et al. 2016), which Stable-Baselines3 does not have."""

import copy
from collections import deque

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from emu import streams
from emu.policies.favor import READS, StateMaker
from emu.policies.saved import TRAINING_SEEDS
from emu.protocols.favor import Favor
from emu.rl.course import Course
from emu.rl.episodes import Arena, together

BASE, DISCOUNT, HIDDEN = 64, 0.9, 512
_BATCH, _MEMORY, _STEPS_A_COPY = 32, 10_000, 100


def reward(accuracy: float, target: float) -> float:
    return BASE ** (accuracy - target) - 1


def double_dqn_targets(rewards: Tensor, ends: Tensor, online_next: Tensor, frozen_next: Tensor) -> Tensor:
    """The online network picks the next action, and the frozen one values it."""
    return rewards + DISCOUNT * ~ends * frozen_next.gather(1, online_next.argmax(1, keepdim=True))[:, 0]


def train_favor(arena: Arena[Favor], course: Course, seed: int) -> None:
    method, devices = arena.method, arena.scenario.device_count
    components, random = method.components or min(devices, 100), streams.generator(seed, "agent", course.done)
    torch.manual_seed(seed)
    online = nn.Sequential(nn.Linear((devices + 1) * components, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, devices))
    optimizer = torch.optim.Adam(online.parameters(), 3e-4, fused=True)
    course.restore(online, optimizer)
    frozen = copy.deepcopy(online)
    memory: deque[tuple[np.ndarray, int, float, np.ndarray, bool]] = deque(maxlen=_MEMORY)

    def learn() -> None:
        drawn = zip(*(memory[index] for index in random.integers(len(memory), size=_BATCH)), strict=True)
        states, actions, rewards, next_states, ends = (torch.from_numpy(np.array(column)) for column in drawn)
        with torch.no_grad():
            targets = double_dqn_targets(rewards.float(), ends, online(next_states), frozen(next_states))
        optimizer.zero_grad()
        functional.smooth_l1_loss(online(states).gather(1, actions[:, None])[:, 0], targets).backward()
        optimizer.step()
        course.steps += 1
        if course.steps % _STEPS_A_COPY == 0:
            frozen.load_state_dict(online.state_dict())

    while course.done < course.episodes:
        episode = arena.start(
            int(random.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop)), READS, devices_per_round=1
        )
        make_state, exploring = StateMaker(components), max(1 - 2 * course.done / course.episodes, 0.05)
        (seen,), total, accuracy = together([episode.advance()]), 0.0, 0.0
        state = make_state(seen).ravel() if seen else np.zeros(0)
        while seen is not None and accuracy < method.target:
            values = random.random(devices) if random.random() < exploring else online(torch.from_numpy(state)).tolist()
            action, accuracy = max(seen.present, key=values.__getitem__), seen.accuracy
            (seen,) = together([episode.advance([action])])
            if seen is not None:  # a round that the deadline cuts only truncates the episode
                next_state, accuracy = make_state(seen).ravel(), seen.accuracy
                memory.append((state, action, reward(accuracy, method.target), next_state, accuracy >= method.target))
                state, total = next_state, total + memory[-1][2]
                learn()
        course.note(total, accuracy)
        if course.done % 10 == 0 or course.done == course.episodes:
            course.save(online, optimizer, list(online), activation="relu", devices=devices, components=components)
