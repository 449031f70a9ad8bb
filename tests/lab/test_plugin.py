from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from lab.plugin import candidates, choose


def test_distributed_takes_the_emptiest_card_and_packed_the_fullest_with_room():
    in_use = {"a": 1, "b": 3, "c": 4, "d": 1}
    assert candidates(in_use, 4, "distributed") == ["a", "d"]
    assert candidates(in_use, 4, "packed") == ["b"]


def test_ties_are_random_but_follow_the_seed():
    def pick(seed):
        return choose(dict.fromkeys("abcd", 0), 4, 1, "distributed", Random(seed))[0]

    assert {pick(seed) for seed in range(40)} == set("abcd")
    assert [pick(seed) for seed in range(40)] == [pick(seed) for seed in range(40)]


def test_a_tie_goes_to_the_card_that_the_request_has_had_less_of():
    for seed in range(20):
        assert choose({"a": 0, "b": 1}, 4, 2, "distributed", Random(seed)) == ["a", "b"]


def test_several_replicas_may_be_one_card():
    assert choose({"a": 0, "b": 3}, 4, 2, "distributed", Random(0)) == ["a", "a"]


@settings(max_examples=200)
@given(st.lists(st.integers(0, 4), max_size=5), st.integers(0, 8), st.sampled_from(["distributed", "packed"]))
def test_it_hands_out_every_free_replica_and_no_more(used, count, policy):
    cards = choose(dict(enumerate(used)), 4, count, policy, Random(0))
    if count > sum(4 - each for each in used):
        assert cards is None
    else:
        assert len(cards) == count
        assert all(each + cards.count(card) <= 4 for card, each in enumerate(used))
