//! A caller's value in Redis. A sound one reads as it was written, and whatever is accepted, sound
//! or not, gives true answers after any spends.

#![no_main]

mod value;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use rl_actix::{
    Limiter,
    fuzzing::{Step, Value},
};
use value::{Bucket, DAY, Damage, Number};

const NAMES: [&str; 3] = ["a", "b", "c"];
const YEAR_2150: u64 = 65_744 * DAY;
/// A token bucket states no longer wait than this.
const CENTURY: u64 = 36_525 * DAY;

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    now: Number,
    buckets: [Bucket; 3],
    /// The cost whose wait is checked at the end.
    cost: Number,
    damage: Vec<Damage<'a>>,
    events: Vec<Event>,
}

#[derive(Arbitrary, Debug)]
enum Event {
    Forward(Number),
    Back(Number),
    Spend {
        flood: bool,
        costs: Vec<(Which, Number)>,
    },
    Force(Which, Number),
    Reset(Which),
    /// Of an earlier spend.
    Refund(Which, Number),
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Which(u8);

impl Which {
    fn among(self, count: usize) -> usize {
        usize::from(self.0) % count
    }
}

struct Caller {
    value: Value,
    limiters: [Limiter; 3],
    now: u64,
    /// Spends that have yet to be refunded.
    held: Vec<Step>,
}

impl Caller {
    fn decide(&mut self, step: Step) -> Step {
        let mut steps = [step];
        self.value.decide(&mut steps, false, self.now);
        steps[0]
    }

    fn peek(&mut self, limiter: Limiter, cost: u64) -> Step {
        self.decide(Step::spend(limiter, cost).peek())
    }

    fn used(&mut self) -> [u64; 3] {
        self.limiters.map(|limiter| self.peek(limiter, 1).used())
    }

    fn undergo(&mut self, event: &Event) {
        let limiters = self.limiters;
        let step = |which: Which, cost| Step::spend(limiters[which.among(3)], cost);
        match *event {
            Event::Forward(time) => self.now += time.up_to(YEAR_2150 - self.now),
            Event::Back(time) => self.now -= time.up_to(self.now),
            Event::Spend { flood, ref costs } => self.spend(flood, costs),
            Event::Force(which, cost) => drop(self.decide(step(which, cost.count()).force())),
            Event::Reset(which) => assert_eq!(self.decide(step(which, 1).reset()).used(), 0),
            Event::Refund(..) if self.held.is_empty() => {}
            Event::Refund(which, amount) => {
                let refund = self.held.swap_remove(which.among(self.held.len()));
                let before: u64 = self.used().iter().sum();
                self.decide(refund.refund(amount.count()));
                let returned = before.checked_sub(self.used().iter().sum());
                assert!(returned.is_some_and(|returned| returned <= amount.count()));
            }
        }
    }

    /// It takes what it says it took. That is nothing but flood if it is refused, and never more
    /// than there is.
    fn spend(&mut self, flood: bool, costs: &[(Which, Number)]) {
        let asked = costs.iter().take(6).map(|(which, cost)| (which.among(3), cost.count()));
        let mut steps: Vec<_> =
            asked.clone().map(|(index, cost)| Step::spend(self.limiters[index], cost)).collect();
        let mut expected = self.used();
        self.value.decide(&mut steps, flood, self.now);

        let refused = steps.iter().any(Step::refuses);
        for (place, ((index, cost), step)) in asked.zip(steps).enumerate() {
            if step.holds_tokens() {
                assert!(!refused || (flood && place == 0), "a refused spend took tokens");
                expected[index] += cost;
                assert!(expected[index] <= self.limiters[index].limit(), "it went over the limit");
                self.held.push(step);
            }
        }
        assert_eq!(self.used(), expected);
    }

    /// What is stated as left can be spent and no more, and a refund at once undoes that.
    fn check_remaining(&mut self, limiter: Limiter) {
        let used = self.peek(limiter, 1).used();
        let left = limiter.limit().saturating_sub(used);
        assert!(!self.decide(Step::spend(limiter, left + 1)).holds_tokens());
        if left > 0 {
            let spent = self.decide(Step::spend(limiter, left));
            assert!(spent.holds_tokens() && spent.used() == limiter.limit(), "{spent:?}");
            assert_eq!(self.decide(spent.refund(left)).used(), used);
        }
    }

    /// A cost fits when its wait is over, and not a microsecond sooner.
    fn check_wait(&mut self, limiter: Limiter, cost: u64) {
        let (start, step) = (self.now, self.peek(limiter, cost));
        assert_eq!(step.wait().is_some(), cost <= limiter.limit(), "{step:?}");
        if let Some(wait @ 1..CENTURY) = step.wait() {
            assert!((1..=wait).contains(&step.reset_after()), "{step:?}");
            for left in [1, 0] {
                self.now = start + wait - left;
                assert_eq!(self.peek(limiter, cost).wait(), Some(left), "{step:?}");
            }
            self.now = start;
        }
    }
}

fuzz_target!(|input: Input<'_>| {
    let now = input.now.up_to(YEAR_2150);
    let limiters = std::array::from_fn(|index| input.buckets[index].limiter(NAMES[index]));
    let mut caller = Caller { value: Value::default(), limiters, now, held: Vec::new() };

    let mut bytes = Vec::new();
    let out = std::array::from_fn(|at| input.buckets[at].write(&limiters[at], now, &mut bytes));
    assert!(!caller.value.load(&bytes[..bytes.len() - 1], &limiters, now), "it was cut short");
    assert!(caller.value.load(&bytes, &limiters, now), "a sound value was refused");
    assert_eq!(caller.used(), out);

    input.damage.iter().for_each(|damage| damage.apply(&mut bytes));
    if caller.value.load(&bytes, &limiters, now) {
        input.events.iter().for_each(|event| caller.undergo(event));
        for limiter in limiters {
            caller.check_remaining(limiter);
            caller.check_wait(limiter, input.cost.count());
        }
    }
});
