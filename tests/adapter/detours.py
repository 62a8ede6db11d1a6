"""Scenarios in which the best way is lost or used up, so that traffic must take another after one warning."""

from trial import MIB, Scenarios, Trial, carried, sent

DEAD_LINK = "TCP|another port"
# The model counts from the first use of the fabric, and a job from its first message, which is later.
DOWN_MS, UP_MS = 1500, 3000


def port_dies(trial: Trial, traffic: str) -> None:
    words = f"streams:{traffic} {DOWN_MS + 300}"
    if result := trial.job(2, 1, words, share=0, port_down=f"1,0,{DOWN_MS}"):
        trial.expect(carried(result) >= MIB, f"{carried(result) // MIB} MiB before the only port died", "at least 1")
        trial.expect_warning(result, DEAD_LINK)
    if result := trial.job(2, 1, words, adapters="0,0", port_down=f"1,0,{DOWN_MS}"):
        trial.figures.append("went on over the second port")
        trial.expect_warning(result, DEAD_LINK)


def port_returns(trial: Trial) -> None:
    # The job sends its long messages only after the port is back. A library may take its time to try the port again,
    # so the job is repeated with more patience until verbs carries them.
    for patience_ms in 1000, 5000, 30000:
        words = f"streams:trickle {UP_MS + patience_ms}"
        if not (result := trial.job(2, 1, words, share=0, port_down=f"1,0,{DOWN_MS},{UP_MS}")):
            return
        if used_again := carried(result) >= sum(sent(result)) / 2:
            break
    assert result
    trial.expect(used_again, f"verbs was {'' if used_again else 'not '}used again", "it to carry the long messages")
    trial.expect_warning(result, DEAD_LINK)


def no_path(trial: Trial) -> None:
    cases = ("sizes", 0), ("streams:short 0", 1), ("streams:window 0", 0), ("transfers:strided", 1)
    for words, one_prefix in cases:
        if result := trial.job(2, 1, words, share=0, adapters="0", adapters_1="1", one_prefix=one_prefix):
            trial.expect_warning(result, DEAD_LINK)


def queue_pairs_run_out(trial: Trial) -> None:
    if result := trial.job(2, 4, "everyone", share=0.05, max_qp=6):
        trial.expect_warning(result, "queue pair")


def locked_memory_runs_out(trial: Trial) -> None:
    # The first limit leaves no room for any queue, and the second none for the job's buffers and windows.
    for words, share, memlock in ("everyone", 0, 64 << 10), ("transfers:oversized", 0.5, 8 * MIB):
        if result := trial.job(2, 3, words, share, memlock=memlock):
            trial.expect_warning(result, "ulimit -l")


def late_completions(trial: Trial) -> None:
    # A rank's farewell overtakes its last message in some jobs only.
    jobs = sum(1 for _ in range(15) if trial.passed and trial.job(8, 1, "star", stalls=8))
    trial.figures.append(f"{jobs} jobs ended")


SCENARIOS: Scenarios = {
    "port-dies-short": lambda trial: port_dies(trial, "short"),
    "port-dies-long": lambda trial: port_dies(trial, "long"),
    "port-dies-window": lambda trial: port_dies(trial, "window"),
    "port-returns": port_returns,
    "no-path": no_path,
    "queue-pairs-run-out": queue_pairs_run_out,
    "locked-memory-runs-out": locked_memory_runs_out,
    "late-completions": late_completions,
}
