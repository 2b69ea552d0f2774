//! One copy of each value that many nodes or pods have.

use std::{collections::HashSet, hash::Hash, sync::Arc};

pub struct Pool<T: ?Sized> {
    values: HashSet<Arc<T>>,
    /// At this size, the values that nothing else uses are dropped.
    sweep_at: usize,
}

impl<T: ?Sized> Default for Pool<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), sweep_at: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Pool<T> {
    /// Replaces the value with an equal one that is in use already, if there is one.
    pub fn share(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.values.get(&**value) {
            *value = known.clone();
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|known| Arc::strong_count(known) > 1);
            self.sweep_at = self.values.len() + self.values.len() / 4 + 16;
        }
        self.values.insert(value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_become_one_and_unused_ones_do_not_pile_up() {
        let (mut pool, mut pair) = (Pool::default(), [Arc::new(0), Arc::new(0)]);
        pool.share(&mut pair[0]);
        (1..1000).for_each(|number| pool.share(&mut Arc::new(number)));
        pool.share(&mut pair[1]);
        assert!(Arc::ptr_eq(&pair[0], &pair[1]));
        assert!(pool.values.len() <= 17);
    }
}
