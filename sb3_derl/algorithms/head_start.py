"""What the exploiter does with demonstrations, and with a trained policy that it is handed."""

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_derl.common.arrays import by_key
from sb3_derl.common.returns import discounted_sum
from sb3_derl.data.demonstrations import Demonstration, as_seen
from sb3_derl.data.episodes import Episode, EpisodeLog, Role, steps_kept
from sb3_derl.data.replay import Replay
from sb3_derl.data.storage_view import StorageView
from sb3_derl.data.successes import Successes
from sb3_derl.data.transitions import Transitions, join_steps
from sb3_derl.exploration.scheduler import FRONTIER, ROUTE
from sb3_derl.learning.cloning import clone
from sb3_derl.learning.guide import CLEAR_LEAD, Guide, GuideTerm, lead
from sb3_derl.learning.learner import Learner

#: The exploiter is judged by its last so many episodes, and by at least so many.
N_RETURNS, FEWEST_RETURNS = 20, 5
N_REMINDERS = 50


class HeadStart:
    """:param replay: the exploiter's, if it has one."""

    def __init__(self, exploiter: Learner, storage: StorageView, replay: Replay | None, uses_masks: bool) -> None:
        self._exploiter = exploiter
        self._storage = storage
        self._replay = replay
        self._masked_space = exploiter.policy.action_space if uses_masks else None
        self.guide = Guide(exploiter)
        exploiter.terms.append(GuideTerm(self.guide, "weight"))
        self._was_handed_a_policy = False
        self._version = 0
        self.forget()

    def keep_the_policy(self) -> None:
        """It was trained elsewhere."""
        self._was_handed_a_policy = True
        self.guide.begin()

    def forget(self) -> None:
        self.guide.forget()
        self._own_returns: deque[float] = deque(maxlen=N_RETURNS)
        self._explorers_returns: deque[float] = deque(maxlen=N_RETURNS)
        self._set_demonstrations([])
        # How many of the latest have yet to be compared with the exploiter.
        self._n_unjudged = 0
        self._is_a_new_clone = False

    def _set_demonstrations(self, demonstrations: list[Demonstration]) -> None:
        self.demonstrations = demonstrations
        self._returns = [_return_of(own) for own in demonstrations]
        if self._replay:
            steps = [own.steps(self._masked_space) for own in demonstrations]
            self._replay.set_demonstrations(join_steps(steps) if steps else None)
            self._set_replay_share()

    @property
    def demonstrated_return(self) -> float | None:
        """The mean of the demonstrations' returns, if there are any."""
        return float(np.mean(self._returns)) if self._returns else None

    def _set_replay_share(self) -> None:
        if self._replay and self._returns:
            self._replay.demonstrators_lead = lead(self._returns, self._own_returns) if self._own_returns else 1.0

    def add(self, raw: list[Demonstration], env: VecEnv | None) -> list[Episode]:
        """Keep the demonstrations, and return them as episodes of an explorer."""
        is_untrained = not (self._exploiter.n_updates or self._was_handed_a_policy)
        normalizer = None if env is None else unwrap_vec_normalize(env)
        if is_untrained and normalizer is not None and normalizer.training and normalizer.norm_obs:
            # A clone would be lost while the first statistics settle.
            for key, statistics in by_key(normalizer.obs_rms).items():
                statistics.update(np.concatenate([by_key(own.observations)[key] for own in raw]))
        stored = raw if self._storage.is_for_rewards else [as_seen(own, env) for own in raw]
        self._set_demonstrations([*self.demonstrations, *stored])

        # Episodes without any reward give no cause to think that they beat an untrained policy.
        if is_untrained and any(own.rewards.any() for own in stored):
            self._clone(self.demonstrations)
        else:
            self._n_unjudged += len(stored)
            self._judge()
        return self._episodes(stored, raw)

    def reminders(self, version: int) -> list[Episode]:
        """The latest demonstrations again, if states have got other keys and the exploiter is still behind."""
        is_new, self._version = version != self._version, version
        if not (is_new and self._returns and self._own_returns and self._storage.is_for_rewards):
            return []
        latest = self.demonstrations[-N_REMINDERS:]
        return self._episodes(latest, latest) if lead(self._returns, self._own_returns) >= CLEAR_LEAD else []

    def _episodes(self, stored: list[Demonstration], raw: list[Demonstration]) -> list[Episode]:
        log = EpisodeLog(1, steps_kept(self._exploiter.policy.observation_space, 1))
        steps = [(self._steps(own), raws.steps()) for own, raws in zip(stored, raw, strict=True)]
        return [log.add(own, raws, roles=[[Role()]] * len(own.rewards))[0] for own, raws in steps]

    def _steps(self, demonstration: Demonstration) -> Transitions:
        """With the actions as the exploiter draws them: flat, and for a squashed policy from -1 to 1."""
        steps, policy = demonstration.steps(self._masked_space), self._exploiter.policy
        if isinstance(policy.action_space, spaces.Discrete):
            return steps
        actions = policy.scale_action(steps.actions) if self._exploiter.acts_squashed else steps.actions
        return replace(steps, actions=actions.reshape(len(actions), 1, -1))

    def observe(self, n_steps: int, ended: list[Episode]) -> None:
        own_returns = [episode.task_return for episode in ended if episode.role.is_exploiters_own]
        unguided = [own for own in ended if not own.role.exploits and own.role.strategy not in (FRONTIER, ROUTE)]
        self._explorers_returns.extend(episode.task_return for episode in unguided)
        self._own_returns.extend(own_returns)
        chance = self._explorers_returns if len(self._explorers_returns) >= FEWEST_RETURNS else ()
        self.guide.observe(n_steps, own_returns, chance)
        if own_returns:
            self._set_replay_share()
            self._judge()

    def try_a_new_clone(self, successes: Successes) -> None:
        """Until a clone has had a trial, compare the best episodes with the explorer's, as with an unskilled policy's.

        Among a clone's own returns a success is not rare, so no trial would teach it the starts where it still fails.
        """
        self._is_a_new_clone &= not successes.is_on_trial
        if self._is_a_new_clone and min(len(self._own_returns), len(self._explorers_returns)) >= FEWEST_RETURNS:
            successes.look_for_an_outlier(self._explorers_returns)

    def _judge(self) -> None:
        """A trained policy gives way only to demonstrations that are clearly better."""
        if not self._n_unjudged or len(self._own_returns) < FEWEST_RETURNS:
            return
        latest, self._n_unjudged = self._returns[-self._n_unjudged :], 0
        if lead(latest, self._own_returns) >= CLEAR_LEAD:
            pairs = zip(self.demonstrations, self._returns, strict=True)
            self._clone([own for own, task_return in pairs if lead([task_return], self._own_returns) > 0])

    def _clone(self, demonstrations: list[Demonstration]) -> None:
        learner, view = self._exploiter, self._storage
        episodes = [self._steps(own) for own in demonstrations]
        rewards = [view.normalize_reward(own.rewards) for own in demonstrations]
        steps = join_steps(episodes)
        before, after = view.normalize_obs(steps.observations), view.normalize_obs(steps.next_observations)
        learner.count(replace(steps, observations=before, next_observations=after, rewards=np.hstack(rewards)[:, None]))
        returns = [discounted_sum(learner.limited(own), np.full(len(own), learner.config.gamma)) for own in rewards]
        learner.begin_cloning(np.hstack(returns))
        clone(learner, episodes, view)
        self.guide.begin([_return_of(own) for own in demonstrations])
        self._own_returns.clear()
        self._is_a_new_clone = True

    def state_dict(self) -> dict[str, Any]:
        return {
            "demonstrations": [tuple(own) for own in self.demonstrations],
            "was_handed_a_policy": self._was_handed_a_policy,
            "is_a_new_clone": self._is_a_new_clone,
            "n_unjudged": self._n_unjudged,
            "returns": (list(self._own_returns), list(self._explorers_returns)),
            "guide": self.guide.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._own_returns.extend(state["returns"][0])
        self._explorers_returns.extend(state["returns"][1])
        self._set_demonstrations([Demonstration(*own) for own in state["demonstrations"]])
        self._was_handed_a_policy, self._n_unjudged = state["was_handed_a_policy"], state["n_unjudged"]
        self._is_a_new_clone = state["is_a_new_clone"]
        self.guide.load_state_dict(state["guide"])


def _return_of(demonstration: Demonstration) -> float:
    return float(demonstration.rewards.sum(dtype=float))
