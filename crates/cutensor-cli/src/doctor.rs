//! `cutensor doctor`.

use cutensor::{Device, Installation};
use cutensor_distributed::Mpi;
use serde_json::{Value, json};

use crate::failure::Outcome;

#[derive(clap::Args)]
pub struct Doctor {
    /// Print the findings as one JSON object
    #[arg(long)]
    json: bool,
}

impl Doctor {
    /// A missing library is a finding, not a failure: the CPU still runs everything.
    pub fn run(self) -> Outcome {
        let installation = Installation::inspect();
        let libraries = [
            ("driver", installation.driver()),
            ("cutensor", installation.cutensor()),
            ("cublaslt", installation.cublaslt()),
            ("nvrtc", installation.nvrtc()),
        ];
        let describe = |ordinal| {
            Device::cuda(ordinal).map_or_else(|error| error.to_string(), |gpu| gpu.description())
        };
        let gpus: Vec<String> = (0..Installation::count_gpus()).map(describe).collect();
        let (cpu, auto) = (Device::cpu().description(), Device::auto());
        let reason = auto
            .why_not_cuda()
            .map(|reason| reason.to_string().lines().take(1).collect::<String>());

        let mpi = Mpi::library();
        let mpi = mpi.as_ref().map(|mpi| (Some(mpi.version()), mpi.location()));
        let libraries =
            libraries.map(|(name, found)| (name, found.map(|it| (it.version(), it.location()))));
        let libraries = libraries.into_iter().chain([("mpi", mpi)]);

        if self.json {
            let mut findings = json!({ "cpu": cpu, "gpus": gpus, "auto": auto.to_string(), "why_not_cuda": reason });
            for (name, library) in libraries {
                findings[name] = library_json(library);
            }
            return crate::print(findings);
        }
        let row = |name: &str, text: &str| {
            crate::print(format_args!("{name:<10}{}", text.replace('\n', "\n          ")))
        };
        row("cpu", &cpu)?;
        for (name, library) in libraries {
            match library {
                Ok((version, location)) => {
                    row(name, &format!("{} at {location}", version.unwrap_or("found")))?
                }
                Err(error) => row(name, &error.to_string())?,
            }
        }
        gpus.iter()
            .enumerate()
            .try_for_each(|(ordinal, gpu)| row(&format!("cuda:{ordinal}"), gpu))?;
        row(
            "auto",
            &reason.map_or_else(|| auto.to_string(), |reason| format!("{auto}, because: {reason}")),
        )
    }
}

fn library_json(library: Result<(Option<&str>, &str), &cutensor::Error>) -> Value {
    match library {
        Ok((version, location)) => {
            json!({ "found": true, "version": version, "location": location })
        }
        Err(error) => json!({ "found": false, "error": error.to_string() }),
    }
}
