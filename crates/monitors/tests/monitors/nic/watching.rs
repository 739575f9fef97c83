//! The monitor as the agent runs it.

use std::fs;

use haulout_health::{MonitorState, MonitorStatus};
use haulout_monitors::context::{FakeAgent, Host, State};
use haulout_monitors::nic::watch;
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::nic::machine::*;

#[test]
fn a_read_that_hangs_blinds_the_monitor_takes_one_thread_and_holds_up_nothing() {
    let machine = Machine::new("InfiniBand", &[UP]);
    let agent = FakeAgent::new(Host::new("gpu-1", machine.root.path()));
    let start = || tokio::spawn(watch(agent.clone(), monitor("interval: 10ms, readTimeout: 200ms")));
    let is_blind = |state: &State| state.status.as_ref().is_some_and(|it| it.state == MonitorState::Blind);
    let (counter, pipe) =
        (machine.path("sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error"), machine.path("pipe"));
    mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR).unwrap();
    let open_pipes = || {
        let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        targets.filter(|target| target.ends_with("pipe") && target.starts_with(machine.root.path())).count()
    };
    // While it has a writer that says nothing, reading it blocks.
    let hang = || {
        let writer = fs::File::options().read(true).write(true).open(&pipe).unwrap();
        std::os::unix::fs::symlink(&pipe, machine.path("link")).unwrap();
        fs::rename(machine.path("link"), &counter).unwrap();
        writer
    };

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _writer = runtime.block_on(async {
        let mut task = start();
        agent.until(|state| state.status == Some(MonitorStatus::WATCHING)).await;
        let writer = hang();
        for _ in 0..3 {
            let state = agent.until(|state| is_blind(state) && open_pipes() > 1).await;
            assert!(state.status.unwrap().checks.contains("InfiniBandStateCheck"));
            task.abort();
            agent.state.send_modify(|state| state.status = None);
            task = start();
        }
        assert_eq!(open_pipes(), 2, "the writer's, and one reader's");

        machine.link(0, DISABLED);
        fs::remove_file(&counter).unwrap();
        drop(writer);
        agent
            .until(|state| state.ledger.health().fatal().count() == 1 && state.status == Some(MonitorStatus::WATCHING))
            .await;
        let writer = hang();
        agent.until(is_blind).await;
        writer
    });
    // It would wait for a task of its blocking pool.
    drop(runtime);
}
