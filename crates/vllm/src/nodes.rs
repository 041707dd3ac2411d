//! What Marin's node agent reports of the machines that serves run on, and what in it can explain a slow serve.

use finelog_model::unit::Unit::{self, Bytes, Celsius, Count, Percent, Ratio, Watts};

use crate::catalogue::{Metric, MetricType};

pub const NODE: &str = "node_name";
pub const GPU: &str = "gpu_index";

const CPU: &str = "node_cpu_utilization_percent";
const POWER: &str = "gpu_power_watts";
const POWER_LIMIT: &str = "gpu_power_limit_watts";
const XID: &str = "gpu_xid_error_code";
const REMAP_FAILURES: &str = "gpu_row_remap_failures";
const NVLINK_ERRORS: &str = "gpu_nvlink_errors";
const PCIE_ERRORS: &str = "gpu_pcie_replay_errors";

/// The metrics that [`troubles`] reads.
pub const TELLING: [&str; 7] = [XID, REMAP_FAILURES, NVLINK_ERRORS, PCIE_ERRORS, POWER, POWER_LIMIT, CPU];

/// A GPU is at its cap if most of its samples reach this share of its limit.
const CAPPED_SHARE: f64 = 0.97;
const BUSY_PERCENT: f64 = 90.0;

const fn gauge(name: &'static str, unit: Unit, description: &'static str) -> Metric {
    Metric { name, metric_type: MetricType::Gauge, unit: Some(unit), description }
}

#[rustfmt::skip]
pub const METRICS: &[Metric] = &[
    gauge(CPU, Percent, "The share of the node's CPU time in use."),
    gauge("node_memory_used_bytes", Bytes, "The node's memory in use."),
    gauge("node_memory_total_bytes", Bytes, "The node's memory."),
    gauge("gpu_utilization_percent", Percent, "The share of the time in which the GPU ran a kernel."),
    gauge("gpu_sm_active_ratio", Ratio, "The share of the time in which the GPU's multiprocessors had work."),
    gauge("gpu_tensor_active_ratio", Ratio, "The share of the time in which the GPU's tensor cores were active."),
    gauge("gpu_dram_active_ratio", Ratio, "The share of the time in which the GPU's memory moved data."),
    gauge("gpu_memory_used_bytes", Bytes, "The GPU's memory in use."),
    gauge("gpu_memory_total_bytes", Bytes, "The GPU's memory."),
    gauge(POWER, Watts, "The power that the GPU draws."),
    gauge(POWER_LIMIT, Watts, "The most power that the GPU may draw."),
    gauge("gpu_temperature_celsius", Celsius, "The GPU's temperature."),
    gauge(REMAP_FAILURES, Count("failures"), "Rows of the GPU's memory that could not be replaced."),
];

/// The values of one series of a node during a spell, in order. There is at least one.
pub struct Reading<'a> {
    pub name: &'a str,
    /// Empty for the host's own.
    pub gpu: &'a str,
    pub values: Vec<f64>,
}

/// What one node's `readings` show to be wrong, the most telling first. Each is a clause.
pub fn troubles(readings: &[Reading<'_>]) -> Vec<String> {
    let named = |name| readings.iter().filter(move |reading| reading.name == name);
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let mut found = Vec::new();
    // The gauge keeps the code of the last fault, however old that is.
    for Reading { gpu, values, .. } in named(XID) {
        let new = values.windows(2).rfind(|pair| pair[1] > 0.0 && pair[1] != pair[0]).map(|pair| pair[1]);
        found.extend(match new {
            Some(code) => Some(format!("GPU {gpu} reported the fault Xid {code}")),
            None => values
                .last()
                .filter(|code| **code > 0.0)
                .map(|code| format!("GPU {gpu} still showed an earlier fault, Xid {code}")),
        });
    }
    for Reading { gpu, .. } in named(REMAP_FAILURES).filter(|own| own.values.iter().any(|failures| *failures > 0.0)) {
        found.push(format!("GPU {gpu} has faulty memory that it failed to remap"));
    }
    for (name, link) in [(NVLINK_ERRORS, "NVLink"), (PCIE_ERRORS, "PCIe")] {
        for Reading { gpu, values, .. } in named(name) {
            let new: f64 = values.windows(2).map(|pair| (pair[1] - pair[0]).max(0.0)).sum();
            found.extend((new > 0.0).then(|| format!("GPU {gpu} had {new} new {link} errors")));
        }
    }
    for Reading { gpu, values, .. } in named(POWER) {
        let limit = named(POWER_LIMIT).find(|limit| limit.gpu == *gpu).and_then(|limit| limit.values.last());
        let is_capped = |limit: &&f64| {
            **limit > 0.0 && values.iter().filter(|watts| **watts >= CAPPED_SHARE * **limit).count() * 2 > values.len()
        };
        found.extend(limit.filter(is_capped).map(|limit| format!("GPU {gpu} ran at its power cap of {limit:.0} W")));
    }
    let busy = named(CPU).map(|cpu| mean(&cpu.values)).find(|percent| *percent >= BUSY_PERCENT);
    found.extend(busy.map(|percent| format!("the host's CPUs were {percent:.0}% busy")));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn troubles_of(readings: &[(&str, &str, &[f64])]) -> Vec<String> {
        let reading = |&(name, gpu, values): &(_, _, &[f64])| Reading { name, gpu, values: values.to_vec() };
        troubles(&readings.iter().map(reading).collect::<Vec<_>>())
    }

    #[test]
    fn a_node_at_work_has_no_trouble() {
        let calm = troubles_of(&[
            (CPU, "", &[60.0, 99.0, 70.0]),
            (POWER, "0", &[500.0, 700.0, 600.0]),
            (POWER_LIMIT, "0", &[700.0]),
            (POWER, "1", &[400.0]),
            (XID, "0", &[0.0, 0.0]),
            (PCIE_ERRORS, "0", &[12.0, 12.0, 0.0]),
        ]);
        assert_eq!(calm, [""; 0]);
    }

    #[test]
    fn faults_come_before_a_cap_and_a_busy_host() {
        let found = troubles_of(&[
            (CPU, "", &[92.0, 98.0]),
            (POWER, "1", &[299.0, 250.0, 301.0]),
            (POWER_LIMIT, "0", &[700.0]),
            (POWER_LIMIT, "1", &[300.0]),
            (NVLINK_ERRORS, "2", &[5.0, 8.0, 9.0]),
            (XID, "3", &[0.0, 79.0, 0.0]),
            (XID, "4", &[31.0, 31.0]),
        ]);
        let expected = [
            "GPU 3 reported the fault Xid 79",
            "GPU 4 still showed an earlier fault, Xid 31",
            "GPU 2 had 4 new NVLink errors",
            "GPU 1 ran at its power cap of 300 W",
            "the host's CPUs were 95% busy",
        ];
        assert_eq!(found, expected);
    }
}
