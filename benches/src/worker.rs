//! Times axlane from Rust, in a process of its own.

use std::{fs, hint::black_box, time::Instant};

use axlane::{
    DType, Options, Registry, Session, TensorView,
    gpu::Gpu,
    ir::{Assembler, Copies, Type},
    runtime::{Donated, Kept},
};

use crate::{
    Result,
    engine::{Answer, Engine, Job, Measurement},
    workload::{Workload, decode, token_inputs, views},
};

/// Fast calls are timed in batches, so that there are about this many samples and reading the clock costs nothing.
const SAMPLES: f64 = 50.0;

pub(crate) fn serve(job: &Job) -> Result<()> {
    for workload in &job.workloads {
        let answer: Answer = measure(job, workload).map_err(|error| error.to_string());
        println!("{}", serde_json::to_string(&answer)?);
    }
    Ok(())
}

fn measure(job: &Job, workload: &Workload) -> Result<Measurement> {
    let registry = if job.engine == Engine::AxlanePortable { Registry::portable() } else { Registry::new() };
    let mut options = Options::default()
        .threads(job.threads)
        .simd(job.engine.level())
        .registry(&registry)
        .winograd(job.engine != Engine::AxlaneNoWinograd);
    if job.engine == Engine::AxlaneGpu {
        options = options.device(Gpu::shared()?);
    }
    if let Workload::Decode { model, prompt, untimed, tokens } = workload {
        return match job.engine.is_peer() {
            true => crate::llama::measure(job, model, [prompt.len(), *untimed], *tokens),
            false => decode::measure(model, (prompt, *untimed), *tokens, options, job.max_time),
        };
    }
    if let Workload::Finetune(lesson) = workload {
        return lesson.measure(job, options);
    }
    let (source, inputs) = workload.prepare()?;
    let inputs = views(&inputs);
    let resident = memory("VmRSS:");

    let start = Instant::now();
    let session = Session::new(source.load()?, options)?;
    session.record_kernels(true);
    session.record_profile(matches!(job.engine, Engine::AxlaneProfileOn | Engine::AxlaneProfileOff));
    let outputs = session.run(&inputs)?;
    let setup_seconds = start.elapsed().as_secs_f64();
    session.record_kernels(false);
    session.record_profile(job.engine == Engine::AxlaneProfileOn);
    let error = workload.check(session.program(), &inputs, &outputs)?;
    drop(outputs);

    let seconds = if let Workload::Lengths { lengths, .. } = workload {
        let calls = lengths.iter().map(|&length| token_inputs(length)).collect::<Result<Vec<_>>>()?;
        let start = Instant::now();
        for inputs in &calls {
            session.run(&views(inputs))?;
        }
        vec![start.elapsed().as_secs_f64()]
    } else if let (Engine::AxlaneGpu, Workload::Einsum { .. }) = (job.engine, workload) {
        sample_on_device(job, &session, &inputs)?
    } else {
        sample(job, || Ok(black_box(session.run(black_box(&inputs))).map(drop)?))?
    };
    let peak_bytes = growth_since(resident);
    Ok(Measurement { seconds, setup_seconds, peak_bytes, error, kernels: session.used_kernel_names() })
}

/// With the operands and the result left on the device, as they are for a peer there.
fn sample_on_device(job: &Job, session: &Session, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<f64>> {
    let (program, mut asm) = (session.program(), Assembler::new());
    let mut copies = Copies::of_bindings(&mut asm, program)?;
    copies.needed_for(&mut asm, &program.output_values())?;
    asm.input("room", Type::fixed(DType::F32, &[0]))?;
    let session = session.sibling(copies.finish(asm)?)?;
    let mut operands =
        inputs.iter().map(|(name, x)| Ok((*name, Kept::from(x.to_tensor()?)))).collect::<Result<Vec<_>>>()?;
    let mut call = || {
        let mut result = Kept::zeros(DType::F32, &[0])?;
        let read = operands.iter_mut().map(|(name, kept)| Donated::kept(name, name, kept));
        let mut state = Vec::from_iter(read.chain([Donated::kept("room", &program.outputs()[0].name, &mut result)]));
        Ok(session.run_donating(&[], &mut state).map(drop)?)
    };
    call().and_then(|()| sample(job, call))
}

pub(crate) fn sample(job: &Job, mut call: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let start = Instant::now();
    for _ in (0..job.warmup).take_while(|_| start.elapsed().as_secs_f64() < job.max_time) {
        call()?;
    }
    let (mut samples, mut spent, mut batch) = (Vec::new(), 0.0, 1u32);
    while spent < job.max_time || samples.len() < 2 {
        let start = Instant::now();
        (0..batch).try_for_each(|_| call())?;
        let time = start.elapsed().as_secs_f64();
        if samples.is_empty() && time < job.max_time / SAMPLES {
            batch *= 2;
        } else {
            samples.push(time / f64::from(batch));
            spent += time;
        }
    }
    Ok(samples)
}

/// How far the peak of resident memory is above this.
pub(crate) fn growth_since(resident: Option<u64>) -> Option<u64> {
    memory("VmHWM:").zip(resident).map(|(peak, before)| peak.saturating_sub(before))
}

/// A line of Linux's account of this process, in bytes.
pub(crate) fn memory(field: &str) -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
