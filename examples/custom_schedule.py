"""A σ schedule of your own: a function of the progress remaining, from 1 to 0, or a list with one σ per phase."""

from sb3_pes import PGPE, SigmaScheduleCallback, evaluate_deployment


def geometric(remaining: float) -> float:
    return 0.01 * 50**remaining


if __name__ == "__main__":
    for schedule in (geometric, [0.5, 0.1, 0.01]):
        model = PGPE("LinearPolicy", "InvertedPendulum-v5", seed=0)
        model.learn(1_000_000, callback=SigmaScheduleCallback(schedule=schedule))
        print(evaluate_deployment(model, "InvertedPendulum-v5", n_episodes=5), end="\n\n")
