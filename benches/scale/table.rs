//! Samples by name, and their medians and spread.

use std::fmt;

use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

#[derive(Default)]
pub struct Table(Vec<(String, Vec<f64>)>);

/// The lowest sample that at least this share of the samples do not exceed.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * share).ceil() as usize).max(1) - 1]
}

/// The geometric mean of some ratios, and its 95% confidence interval.
fn interval(ratios: &[f64]) -> Option<String> {
    let (logs, count): (Vec<f64>, f64) =
        (ratios.iter().map(|ratio| ratio.ln()).collect(), ratios.len() as f64);
    let t = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.975);
    let (mean, margin) = (logs.iter().mean(), t * logs.iter().std_dev() / count.sqrt());
    let [mean, low, high] = [mean, mean - margin, mean + margin].map(f64::exp);
    Some(format!("{mean:.3} ({low:.3} to {high:.3})"))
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
        writeln!(f, "| Measure | Median | Range | Mean ratio, 95% confidence |\n|---|---|---|---|")?;
        self.0.iter().try_for_each(|(name, samples)| {
            let interval = name.contains(" / ").then(|| interval(samples)).flatten().unwrap_or_default();
            let [low, median, high] = self.get(name);
            writeln!(f, "| {name} | {median:.2} | {low:.2} to {high:.2} | {interval} |")
        })
    }
}
