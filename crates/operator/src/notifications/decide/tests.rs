use super::*;

/// A receiver of the policy `h100`, on a clock that goes by seconds.
struct Scene {
    tracker: Tracker,
    problems: Problems,
    now: Instant,
    is_dead: bool,
    attempts: usize,
}

fn node(name: impl ToString) -> Subject {
    Subject::Node(name.to_string())
}

fn begun(news: &News) -> Vec<&str> {
    news.begun.keys().map(Subject::name).collect()
}

impl Scene {
    /// It has had its first message.
    fn new() -> Self {
        let now = Instant::now();
        let tracker = Tracker::new("h100", Announced { messages: 1, ..Announced::default() }, now);
        Self { tracker, problems: Problems::default(), now, is_dead: false, attempts: 0 }
    }

    fn raise_in(&mut self, pool: &str, subject: Subject) {
        self.problems.open.insert(subject, Problem { pools: [pool.to_owned()].into(), ..Problem::default() });
    }

    fn raise(&mut self, name: impl ToString) {
        self.raise_in("h100", node(name));
    }

    fn clear(&mut self, name: &str) {
        self.problems.open.remove(&node(name));
    }

    fn elect(&mut self) {
        self.tracker = Tracker::new("h100", self.tracker.announced.clone(), self.now);
    }

    /// What arrives while this many seconds pass. As the real task does, it looks only when it is due to.
    fn pass(&mut self, seconds: u64) -> Vec<News> {
        let (end, mut arrived) = (self.now + Duration::from_secs(seconds), Vec::new());
        while let Some(due) = self.tracker.observe(&self.problems, self.now).filter(|due| *due <= end) {
            if due > self.now {
                self.now = due;
                continue;
            }
            self.attempts += 1;
            if self.is_dead {
                self.tracker.failed("dead".to_owned(), self.now);
            } else {
                arrived.push(self.tracker.news(&self.problems, self.now));
                self.tracker.delivered(self.tracker.news(&self.problems, self.now), self.now);
            }
        }
        self.now = end;
        arrived
    }
}

const DAY: u64 = 24 * 60 * 60;

#[test]
fn a_new_receiver_gets_one_empty_message_that_proves_its_address() {
    let mut scene = Scene::new();
    scene.tracker.announced = Announced::default();
    assert_eq!(scene.pass(0), [News::default()]);
    scene.elect();
    assert_eq!(scene.pass(DAY), []);
}

#[test]
fn a_problem_that_lasts_is_told_of_once_and_so_is_its_end() {
    let mut scene = Scene::new();
    scene.raise("gpu-1");
    assert_eq!(scene.pass(4), []);
    assert_eq!(begun(&scene.pass(1)[0]), ["gpu-1"]);
    scene.problems.open.values_mut().for_each(|problem| problem.cause = "in other words".to_owned());
    assert_eq!(scene.pass(DAY), []);
    scene.clear("gpu-1");
    assert_eq!(scene.pass(5), [News { ended: [node("gpu-1")].into(), ..News::default() }]);
    assert_eq!(scene.pass(DAY), []);
}

#[test]
fn a_problem_or_an_end_that_passes_in_a_moment_is_not_told_of() {
    let mut scene = Scene::new();
    scene.raise("lasting");
    scene.pass(60);
    scene.raise("passing");
    scene.clear("lasting");
    assert_eq!(scene.pass(3), []);
    scene.clear("passing");
    scene.raise("lasting");
    assert_eq!(scene.pass(DAY), []);
}

#[test]
fn five_hundred_nodes_within_twenty_seconds_make_one_message() {
    let mut scene = Scene::new();
    for second in 0..20 {
        (0..25).for_each(|n| scene.raise(second * 25 + n));
        assert_eq!(scene.pass(1), []);
    }
    assert_eq!(Vec::from_iter(scene.pass(DAY).iter().map(|news| news.begun.len())), [500]);
}

#[test]
fn a_trickle_neither_holds_back_the_first_message_nor_floods() {
    let (mut scene, mut arrived) = (Scene::new(), Vec::new());
    for second in 0..600 {
        scene.raise(second);
        arrived.extend(scene.pass(1));
        assert_eq!(arrived.is_empty(), second < 29, "{second}");
    }
    arrived.extend(scene.pass(DAY));
    assert_eq!((arrived.len(), arrived.iter().map(|news| news.begun.len()).sum()), (10, 600));
}

#[test]
fn a_problem_that_flaps_stays_open_until_it_has_been_gone_for_long() {
    let (mut scene, mut count) = (Scene::new(), 0);
    for _ in 0..100 {
        scene.raise("gpu-1");
        count += scene.pass(300).len();
        scene.clear("gpu-1");
        count += scene.pass(300).len();
    }
    assert_eq!(count, 3, "its start, its first end and its return");
    assert_eq!(scene.pass(25 * 60)[0].ended, [node("gpu-1")].into());

    scene.pass(DAY);
    scene.raise("gpu-1");
    scene.pass(60);
    scene.clear("gpu-1");
    assert_eq!(scene.pass(5).len(), 1, "it is forgiven in time");
}

#[test]
fn a_flapping_problem_holds_up_no_other() {
    let mut scene = Scene::new();
    for _ in 0..2 {
        scene.raise("flapping");
        scene.pass(60);
        scene.clear("flapping");
        scene.pass(60);
    }
    scene.raise("other");
    let arrived = scene.pass(5);
    assert_eq!((begun(&arrived[0]), arrived[0].ended.len()), (vec!["other"], 0));
}

#[test]
fn a_new_leader_repeats_nothing_and_loses_no_end() {
    let mut scene = Scene::new();
    ["stays", "ends"].into_iter().for_each(|name| scene.raise(name));
    scene.pass(60);
    scene.elect();
    scene.problems = Problems { unknown: [node("stays"), node("ends")].into(), ..Problems::default() };
    assert_eq!(scene.pass(600), [], "a node that has no plan yet has not recovered");
    scene.problems.unknown.clear();
    scene.raise("stays");
    assert_eq!(scene.pass(DAY), [News { ended: [node("ends")].into(), ..News::default() }]);
}

#[test]
fn only_its_own_pool_is_told_of_and_a_move_is_no_end() {
    let mut scene = Scene::new();
    scene.raise_in("a100", node("theirs"));
    scene.raise("moved");
    assert_eq!(begun(&scene.pass(60)[0]), ["moved"]);
    scene.raise_in("a100", node("moved"));
    assert_eq!(scene.pass(DAY), []);
    scene.problems.open.clear();
    assert_eq!(scene.pass(60)[0].ended, [node("moved")].into());
}

#[test]
fn a_dead_receiver_is_tried_ever_less_often_and_then_told_what_is_true() {
    let mut scene = Scene::new();
    scene.raise("ends");
    scene.pass(60);
    (scene.is_dead, scene.attempts) = (true, 0);
    ["passes", "stays"].into_iter().for_each(|name| scene.raise(name));
    scene.pass(3600);
    assert!((30..40).contains(&scene.attempts), "{}", scene.attempts);
    ["passes", "ends"].into_iter().for_each(|name| scene.clear(name));
    scene.pass(60);
    scene.is_dead = false;
    let arrived = scene.pass(120);
    assert_eq!((arrived.len(), begun(&arrived[0]), &arrived[0].ended), (1, vec!["stays"], &[node("ends")].into()));
    assert_eq!(scene.tracker.announced.failure, None);
}

#[test]
fn a_failure_is_cleared_even_if_nothing_is_left_to_tell() {
    let mut scene = Scene::new();
    scene.is_dead = true;
    scene.raise("passes");
    scene.pass(60);
    scene.clear("passes");
    scene.elect();
    scene.is_dead = false;
    assert_eq!((scene.pass(DAY), scene.tracker.announced.failure), (vec![News::default()], None));
}

#[test]
fn what_was_announced_fits_a_config_map_and_the_rest_follow_when_there_is_room() {
    let mut scene = Scene::new();
    (0..5000).for_each(|n| scene.raise(format!("{n:0>253}")));
    let told = scene.pass(60)[0].begun.len();
    assert!((2500..5000).contains(&told), "{told}");
    scene.raise_in("h100", Subject::Breaker("h".repeat(253)));
    assert_eq!(scene.pass(60).len(), 1, "a breaker always has room");
    assert!(serde_json::to_string(&scene.tracker.announced).unwrap().len() < 1 << 20);
    scene.problems.open.retain(|subject, _| !scene.tracker.announced.open.contains(subject));
    assert_eq!(scene.pass(DAY).iter().map(|news| news.begun.len()).sum::<usize>(), 5000 - told);
}
