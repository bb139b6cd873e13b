use std::{
    net::ToSocketAddrs,
    path::{Path, PathBuf},
};

use axlane::{checkpoint, hub::ModelSpec, llm, train::Adapter};
use axlane_server::{Model, Served, Server, Settings};

use crate::{
    Result,
    model::{self, ComputeFlags},
    terminal::note,
    units,
};

#[derive(clap::Args)]
pub(crate) struct Serve {
    /// Language models, embedders and rerankers. Each is named by its repository, folder or file, unless given as NAME=MODEL
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<String>,
    /// A LoRA adapter to serve beside its base, under its folder's name or as NAME=DIR; may be repeated
    #[arg(long, value_name = "DIR")]
    adapter: Vec<String>,
    /// The address to listen on. One that other hosts can reach needs --api-key or --allow-anyone
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// 0 lets the system choose
    #[arg(long, default_value_t = 8000, value_name = "N")]
    port: u16,
    /// What clients must send as their bearer token. Other users of this machine can see a flag, but not the variable
    #[arg(long, env = "AXLANE_API_KEY", hide_env_values = true, value_name = "KEY")]
    api_key: Option<String>,
    /// Serve other hosts without a key
    #[arg(long, conflicts_with = "api_key")]
    allow_anyone: bool,
    /// Requests that may be under way or waiting; any more get 429
    #[arg(long, value_name = "N", default_value_t = Settings::default().queue, help_heading = "Limits")]
    queue: usize,
    /// Texts that each language model continues at once
    #[arg(long, value_name = "N", default_value_t = Settings::default().limits.requests, help_heading = "Limits")]
    parallel: usize,
    /// Tokens in each language model's cache, which also bounds one request [default: 16384]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    cache_tokens: Option<usize>,
    /// The largest body of a request
    #[arg(long, value_name = "SIZE", default_value = "2MiB", value_parser = units::bytes, help_heading = "Limits")]
    body_limit: usize,
    #[command(flatten)]
    compute: ComputeFlags,
}

/// The name and the place of `[NAME=]PLACE`.
fn named(argument: &str) -> (String, &str) {
    match argument.split_once('=') {
        Some((name, place)) if !name.is_empty() && !Path::new(argument).exists() => (name.to_owned(), place),
        _ => {
            let path = Path::new(argument)
                .canonicalize()
                .ok()
                .filter(|path| path.is_dir())
                .unwrap_or_else(|| PathBuf::from(argument));
            let own =
                if path.is_dir() { path.file_name() } else { path.file_stem() }.unwrap_or_default().to_string_lossy();
            (argument.strip_prefix("hf:").unwrap_or(&own).to_owned(), argument)
        }
    }
}

impl Serve {
    pub(crate) fn execute(self) -> Result {
        let (options, mut settings) = (self.compute.options()?, Settings::default());
        let addresses = (self.host.trim_matches(['[', ']']), self.port).to_socket_addrs();
        let address = addresses.ok().and_then(|all| all.min_by_key(|address| address.is_ipv6()));
        settings.address = address.ok_or_else(|| format!("{:?} is no address", self.host))?;
        (settings.api_key, settings.allows_anyone) = (self.api_key.clone(), self.allow_anyone);
        (settings.queue, settings.body_bytes, settings.limits.requests) = (self.queue, self.body_limit, self.parallel);
        settings.limits.cache_tokens = self.cache_tokens.or(settings.limits.cache_tokens);
        let (limits, server) = (settings.limits, Server::bind(settings)?);
        let adapters =
            self.adapter.iter().map(|argument| named(argument)).map(|(name, place)| Ok((name, Adapter::load(place)?)));
        let adapters = adapters.collect::<Result<Vec<_>>>()?;

        let (mut served, mut bases) = (Vec::new(), Vec::new());
        let mut add = |name: &str, alias: &str, model: Model| -> Result {
            model.warm_up()?;
            note(&match &model {
                Model::Language(engine) => {
                    format!("{name}: a language model, for at most {} tokens", engine.context_length())
                }
                Model::Embedder(embedder) => format!("{name}: an embedder; {embedder}"),
                _ => format!("{name}: a reranker"),
            });
            served.push(Served::new(name, model).alias(alias));
            Ok(())
        };
        for (name, place) in self.models.iter().map(|argument| named(argument)) {
            let source = checkpoint::prefer(&ModelSpec::from_os_str(place.as_ref())?, &model::hub())?;
            let (model, base) = Model::open(&source, options.clone(), limits)?;
            if let (Model::Language(engine), Some(base)) = (&model, base) {
                bases.push(Base { names: [name.clone(), place.to_owned()], engine: engine.clone(), model: base });
            }
            add(&name, place, model)?;
        }
        for (name, adapter) in adapters {
            let base = base_of(&bases, &name, &adapter)?;
            add(&name, &name, base.engine.sibling(&base.model.clone().with_adapter(adapter))?.into())?;
        }
        note(&format!("Listening on http://{}/v1", server.address()?));
        Ok(server.run(served)?)
    }
}

struct Base {
    names: [String; 2],
    engine: llm::Engine,
    model: llm::Model,
}

fn base_of<'a>(bases: &'a [Base], name: &str, adapter: &Adapter) -> Result<&'a Base> {
    let stated = adapter.base_model().unwrap_or_default();
    match bases {
        [only] => Ok(only),
        [] => bail!("the adapter {name:?} needs a language model"),
        _ => bases.iter().find(|base| base.names.iter().any(|own| own == stated)).ok_or_else(|| {
            format!("the adapter {name:?} is for {stated:?}; give its base that name, as NAME=MODEL").into()
        }),
    }
}
