import time


def test_a_run_shows_on_the_configured_server_with_its_steps_and_summary(configured, cli):
    cli("init", "starter", "--bare")
    run_id = cli("run", "starter/suite.py", "--json").json["run_id"]
    [flow_run] = configured.post(
        "flow_runs/filter", json={"flow_runs": {"name": {"any_": ["tickets"]}}}
    ).json()
    assert flow_run["state_type"] == "COMPLETED"
    ours = {"flow_runs": {"id": {"any_": [flow_run["id"]]}}}
    [artifact] = configured.post("artifacts/filter", json=ours).json()
    assert "billing" in artifact["data"].replace("\\", "")
    assert run_id[-6:] in artifact["data"]
    for _ in range(300):  # Task runs reach the server as events, a little later.
        steps = {
            task["name"].rpartition("-")[0] for task in configured.post("task_runs/filter", json=ours).json()
        }
        if len(steps) == 5:
            break
        time.sleep(0.1)
    assert steps == {"stage", "sample_shard", "publish_results", "summarize", "compare"}
