"""Trains Hwamei with Stable-Baselines3's PPO."""

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecMonitor

from emu import streams
from emu.protocols.hwamei import Hwamei
from emu.rl.course import Course
from emu.rl.episodes import Arena
from emu.rl.vector import HwameiVecEnv, SlowestEdgeFirst

ENVIRONMENTS, ROLLOUT_STEPS = 8, 24  # an episode has few decisions, so PPO's usual 2,048 would hardly ever update
_LEARNING_RATE = 3e-3


def make_agent(arena: Arena[Hwamei], seed: int, episodes: int) -> tuple[PPO, HwameiVecEnv]:
    environments = HwameiVecEnv(min(ENVIRONMENTS, episodes), arena)
    # An episode's plain sum is the goal. A discount for each decision would favour few, long rounds.
    agent = PPO(
        "MlpPolicy",
        VecMonitor(SlowestEdgeFirst(environments)),
        _LEARNING_RATE,
        ROLLOUT_STEPS,
        batch_size=ROLLOUT_STEPS * environments.num_envs // 4,
        n_epochs=6,
        gamma=1.0,
        gae_lambda=0.9,
        policy_kwargs={"log_std_init": -0.5},
        seed=seed,
        device="cpu",
    )
    return agent, environments


def train_hwamei(arena: Arena[Hwamei], course: Course, seed: int) -> None:
    agent, environments = make_agent(
        arena, streams.key(seed, "agent", course.done) % 2**31, course.episodes - course.done
    )
    network, first, earlier_steps = agent.policy, environments.envs[0], course.steps
    course.restore(network, network.optimizer)

    def save() -> None:
        course.steps = earlier_steps + agent.num_timesteps
        course.save(
            network,
            network.optimizer,
            [*network.mlp_extractor.policy_net, network.action_net],
            activation="tanh",
            edges=arena.scenario.edge_count,
            components=arena.method.components,
            most=first.most,
            budget_s=first.budget_s,
            grouping=arena.method.grouping,
            reward=arena.method.reward,
            epsilon=first.epsilon,
        )

    class Keeper(BaseCallback):
        def _on_rollout_start(self) -> None:
            if course.done:
                save()

        def _on_step(self) -> bool:
            for info in self.locals["infos"]:
                if "episode" in info and course.done < course.episodes:
                    course.note(float(info["episode"]["r"]), info["accuracy"])
            return course.done < course.episodes

    agent.lr_schedule = lambda _: _LEARNING_RATE * max(1 - course.done / course.episodes, 0.1)
    agent.learn(10**12, Keeper())
    save()
