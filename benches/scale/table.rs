//! Samples by name, and their medians and spread.

use std::fmt;

#[derive(Default)]
pub struct Table(Vec<(String, Vec<f64>)>);

/// The lowest sample that at least this share of the samples do not exceed.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * share).ceil() as usize).max(1) - 1]
}

impl Table {
    pub fn add(&mut self, name: &str, sample: f64) {
        eprintln!("{name}: {sample:.3}");
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, samples)) => samples.push(sample),
            None => self.0.push((name.into(), vec![sample])),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// The lowest, the median and the highest.
    pub fn get(&self, name: &str) -> [f64; 3] {
        let (_, samples) = self.0.iter().find(|(known, _)| known == name).expect(name);
        [0.0, 0.5, 1.0].map(|share| quantile(samples, share))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Measure | Median | Range |\n|---|---|---|")?;
        self.0.iter().try_for_each(|(name, _)| {
            let [low, median, high] = self.get(name);
            writeln!(f, "| {name} | {median:.2} | {low:.2} to {high:.2} |")
        })
    }
}
