import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

WATCH = 2


def test_one_door_in_each_room_leads_on_and_each_prize_is_paid_once():
    env = gym.make("NoisyTelevision-v0", length=5).unwrapped
    check_env(env)
    way = []
    for room in range(1, 6):
        rooms = []
        for door in (0, 1):
            env.reset()
            rooms.append([env.step(action)[0] for action in [*way, door]][-1].argmax())
        assert sorted(rooms) == [0, room]
        way.append(rooms.index(room))
    env.reset()
    steps = [env.step(action) for action in [*way[:2], 1 - way[2], *way, WATCH, WATCH]]
    assert [step[1] for step in steps] == [0, 0.1, 0, 0, 0, 0, 0.1, 1, 0, 0] and env.optimal_return == 1.2
    assert [step[2] for step in steps] == [False] * 9 + [True] and steps[-1][4]["watching"] == 0.2


@pytest.mark.parametrize("noise", [True, False])
def test_the_screen_shows_noise_only_when_watched(noise):
    env = gym.make("NoisyTelevision-v0", length=5, noise=noise)
    env.reset(seed=0)
    first, second, away = (env.step(action)[0][6:] for action in (WATCH, WATCH, 0))
    assert (first != second).all() == first.any() == noise and not away.any()
