//! Draws a program from the pool.

use fastrand::Rng;

use super::pool::{Role, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Line,
    /// In `partial.o`, the output of a `-r` link.
    Partial,
    /// `main` pulls the member if it calls it. Otherwise it refers to it weakly.
    Archive {
        number: usize,
        is_called: bool,
    },
}

pub struct Program {
    pub linker: &'static str,
    /// In link order.
    pub units: Vec<(Unit, Place)>,
    has_group: bool,
}

/// Chance alone would seldom bring rivals for a name together, so two seeds in three start with such a pair.
fn draw_units(pool: &[Unit], random: &mut Rng, seed: u64) -> Vec<Unit> {
    let mut spare: Vec<Unit> = pool.to_vec();
    random.shuffle(&mut spare);
    // The stock tools are seldom right for a mix of producers or GPU lists, so many programs have none.
    if random.bool() {
        let producer = spare[0].producer;
        spare.retain(|unit| unit.producer == producer);
    }
    if random.usize(..3) > 0 {
        let most = pool.iter().map(|unit| unit.gpus.len()).max();
        spare.retain(|unit| Some(unit.gpus.len()) == most);
    }
    let strong = spare.iter().copied().find(Unit::is_strong);
    spare.retain(|unit| !unit.is_strong() || Some(*unit) == strong);

    let mut units: Vec<Unit> = Vec::new();
    let mut add = |units: &mut Vec<Unit>, count: usize, is_wanted: fn(&Unit) -> bool| {
        units.extend(spare.extract_if(.., |unit| is_wanted(unit)).take(count));
    };
    match seed % 6 {
        0 => add(&mut units, 2, |unit| unit.role == Role::Twin),
        1 | 4 => add(&mut units, 2, |unit| unit.defines_pick() && !unit.is_strong()),
        3 => add(&mut units, 2, Unit::defines_pick),
        _ => add(&mut units, 1, Unit::is_self_contained),
    }
    add(&mut units, random.usize(1..=2), |_| true);
    match (units.iter().any(Unit::calls_pick), units.iter().any(Unit::defines_pick)) {
        (true, false) => add(&mut units, 1, Unit::defines_pick),
        (false, true) => add(&mut units, 1, Unit::calls_pick),
        _ => {}
    }
    random.shuffle(&mut units);
    units
}

impl Program {
    pub fn draw(pool: &[Unit], seed: u64) -> Program {
        let mut random = Rng::with_seed(seed);
        let units = draw_units(pool, &mut random, seed);
        let mut placed: Vec<(Unit, Place)> = Vec::new();
        for unit in units {
            let place = match random.usize(..6) {
                0 | 1 if unit.is_self_contained() => Place::Partial,
                2 | 3 => Place::Archive {
                    number: random.usize(..2),
                    is_called: placed.is_empty() || random.bool(),
                },
                _ => Place::Line,
            };
            placed.push((unit, place));
        }
        let linker = ["bfd", "gold", "lld", "mold"][random.usize(..4)];
        Program { linker, units: placed, has_group: random.bool() }
    }

    pub fn units_in(&self, is_wanted: impl Fn(Place) -> bool) -> Vec<Unit> {
        self.units.iter().filter(|(_, place)| is_wanted(*place)).map(|(unit, _)| *unit).collect()
    }

    pub fn members(&self, archive: usize) -> Vec<Unit> {
        self.units_in(|place| matches!(place, Place::Archive { number, .. } if number == archive))
    }

    /// The inputs of the final link, after `main.o`.
    pub fn line(&self) -> Vec<String> {
        let mut line: Vec<String> = Vec::new();
        for (unit, place) in &self.units {
            let input = match place {
                Place::Line => unit.object(),
                Place::Partial => "partial.o".to_owned(),
                Place::Archive { number, .. } => format!("lib{number}.a"),
            };
            if !line.contains(&input) {
                line.push(input);
            }
        }
        if self.has_group {
            line.insert(0, "-Wl,--start-group".to_owned());
            line.push("-Wl,--end-group".to_owned());
        }
        line
    }

    /// A `main` that says which `pick` the host has, and runs every unit that the host linker has taken.
    pub fn main(&self) -> String {
        let (mut declarations, mut calls) = (String::new(), String::new());
        for (Unit { id, .. }, place) in &self.units {
            let attribute = if place.is_optional() { "__attribute__((weak)) " } else { "" };
            declarations += &format!("{attribute}void run{id}(void);\n");
            calls += &format!("  if (run{id}) puts(\"run {id}\"), run{id}();\n");
        }
        format!(
            "#include <stdio.h>\n__attribute__((weak)) int pick(volatile int *);\n{declarations}\
             int main(void) {{\n  int zeros[40] = {{0}};\n  if (pick) printf(\"pick %#x\\n\", pick(zeros));\n{calls}}}\n"
        )
    }
}

impl Place {
    pub fn is_optional(self) -> bool {
        matches!(self, Place::Archive { is_called: false, .. })
    }
}
