//! The promise, stated without fatlink: every kernel and variable has its own definition in the image for each
//! GPU, or the link has warned which object lacks which GPU. The device's `pick` is the host's.

use std::collections::BTreeSet;

use super::observation::Observation;
use super::pool::{Definition, Unit};
use super::program::{Place, Program};

pub const UNNEEDED: &str = "is linked for nothing";

pub struct Linked<'a> {
    pub program: &'a Program,
    pub seen: Observation,
    /// What the links printed.
    pub messages: String,
}

impl Linked<'_> {
    /// Empty if the promise is kept.
    pub fn faults(&self) -> Vec<String> {
        let mut faults: Vec<String> = Vec::new();
        for (unit, place) in &self.program.units {
            let found = match self.seen.launches.get(&unit.id) {
                None if !place.is_optional() => vec!["is not in the program".to_owned()],
                None => Vec::new(),
                Some(_) if place.is_optional() && !unit.defines_pick() => {
                    vec![UNNEEDED.to_owned()]
                }
                Some(_) if !unit.has_kernels() => Vec::new(),
                Some(_) => self.lost_code(unit, *place),
            };
            faults.extend(found.into_iter().map(|fault| format!("{}: {fault}", unit.object())));
        }
        let linked_strong = self.taken().find(Unit::is_strong);
        if linked_strong.is_some_and(|unit| self.seen.pick != Some(unit.constant(Definition::Pick))) {
            faults.push("the host's pick is not the strong one".to_owned());
        }
        faults
    }

    /// How this link falls short of `stock`, a link of the same program that has kept the promise.
    pub fn differences_from(&self, stock: &Linked) -> Vec<String> {
        let mut faults: Vec<String> = Vec::new();
        // A link may also give the host a member that only the device needs, and with it a `pick`.
        if stock.seen.pick.is_some() && self.seen.pick != stock.seen.pick {
            faults.push(format!(
                "the host's pick is {:x?}, and {:x?} with the stock tools",
                self.seen.pick, stock.seen.pick
            ));
        }
        for id in stock.seen.launches.keys() {
            let (got, wanted) = (self.seen.gpus_that_run(*id), stock.seen.gpus_that_run(*id));
            if !got.is_superset(&wanted) {
                faults.push(format!("u{id}.o: runs on {got:?}, and on {wanted:?} with the stock tools"));
            }
        }
        faults
    }

    fn taken(&self) -> impl Iterator<Item = Unit> {
        self.program
            .units
            .iter()
            .map(|(unit, _)| *unit)
            .filter(|unit| self.seen.launches.contains_key(&unit.id))
    }

    /// Whether `unit` has no code for `gpu`, and a warning names both.
    fn is_excused(&self, unit: &Unit, gpu: &str) -> bool {
        let names_both =
            |line: &str| line.contains("warning") && line.contains(&unit.object()) && line.contains(gpu);
        !unit.gpus.contains(&gpu) && self.messages.lines().any(names_both)
    }

    /// Device code that nothing needs. It breaks no program, so the stock tools may have it and still be right.
    pub fn stray_code(&self) -> Vec<String> {
        let images = || self.seen.images.values().flat_map(|images| images.values());
        let is_stray = |unit: &Unit| {
            !unit.defines_pick()
                && !self.seen.launches.contains_key(&unit.id)
                && images().any(|image| image.has_constant(unit.constant(Definition::Public)))
        };
        let stray = self.program.units_in(Place::is_optional).into_iter().filter(is_stray);
        stray
            .map(|unit| format!("{}: nothing needs it, but its device code is linked", unit.object()))
            .collect()
    }

    fn lost_code(&self, unit: &Unit, place: Place) -> Vec<String> {
        let (launches, constants) = (&self.seen.launches[&unit.id], unit.launches());
        assert_eq!(launches.len(), constants.len(), "the launches of {}", unit.object());
        let mut faults: Vec<String> = Vec::new();
        for (launch, constant) in launches.iter().zip(constants) {
            for gpu in self.gpus_needed(&launch.binary, place) {
                let code =
                    self.seen.image_for(&launch.binary, gpu).and_then(|image| image.code.get(&launch.kernel));
                let is_right =
                    code.map_or_else(|| self.is_excused(unit, gpu), |code| code.contains(&constant));
                if !is_right {
                    faults.push(format!(
                        "{} for {gpu} should have {constant:x}, and has {code:x?}",
                        launch.kernel
                    ));
                }
            }
        }
        let variable = unit.variable();
        let Some(binary) = self.seen.variables.get(&variable) else {
            return [faults, vec![format!("{variable} is not registered")]].concat();
        };
        for gpu in self.gpus_needed(binary, place) {
            let is_there =
                self.seen.image_for(binary, gpu).is_some_and(|image| image.symbols.contains(&variable));
            if !is_there && !self.is_excused(unit, gpu) {
                faults.push(format!("{variable} is missing for {gpu}"));
            }
        }
        if unit.calls_pick() {
            faults.extend(self.wrong_picks(unit, &launches[0].binary));
        }
        faults
    }

    /// The GPUs of the binary, and those of the objects that were named in the same link.
    fn gpus_needed(&self, binary: &str, place: Place) -> BTreeSet<&str> {
        let named = if place == Place::Partial { Place::Partial } else { Place::Line };
        let mut gpus = self.seen.gpus_of(binary);
        gpus.extend(self.program.units_in(|place| place == named).iter().flat_map(|unit| unit.gpus));
        assert!(!gpus.is_empty(), "no image was read from binary {binary}");
        gpus
    }

    fn wrong_picks(&self, caller: &Unit, binary: &str) -> Vec<String> {
        let constant = |unit: &Unit| unit.constant(Definition::Pick);
        let definers: Vec<Unit> =
            self.program.units_in(|_| true).into_iter().filter(Unit::defines_pick).collect();
        let on_host = definers.iter().find(|unit| Some(constant(unit)) == self.seen.pick);
        let mut faults: Vec<String> = Vec::new();
        for (gpu, image) in self.seen.images.get(binary).into_iter().flatten() {
            let found: Vec<&Unit> =
                definers.iter().filter(|unit| image.has_constant(constant(unit))).collect();
            // If the host has no `pick`, any one will do.
            let is_right = matches!(found[..], [one] if on_host.is_none_or(|unit| unit == one || self.is_excused(unit, gpu)));
            if !is_right && image.has_constant(caller.constant(Definition::Public)) {
                let found: Vec<String> = found.into_iter().map(Unit::object).collect();
                faults.push(format!(
                    "{gpu} has the pick of {found:?}, and the host that of {:?}",
                    on_host.map(Unit::object)
                ));
            }
        }
        faults
    }
}
