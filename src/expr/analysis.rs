//! What an expression names. The interpreter would find an unknown name only when it got there.

use std::collections::BTreeMap;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};

use super::{CompileError, Fields, MAX_DEPTH, functions};
use crate::suggest::did_you_mean;

/// For each variable named, the parts that can be read.
pub(super) type Reads = BTreeMap<String, Fields>;

const TYPE_NAMES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

/// What the expression reads, and how deep it is.
pub(super) fn check(tree: &IdedExpr, variables: &[&str]) -> Result<(Reads, u16), CompileError> {
    let mut walk = Walk { variables, locals: Vec::new(), reads: Reads::new(), deepest: 0 };
    walk.visit(tree, 0)?;
    Ok((walk.reads, walk.deepest))
}

/// The name of a call such as `base64.encode(…)`, whose target is no value.
pub(super) fn qualified_name(call: &CallExpr) -> Option<String> {
    let Expr::Ident(namespace) = &call.target.as_ref()?.expr else { return None };
    functions::NAMESPACES.contains(&namespace.as_str()).then(|| format!("{namespace}.{}", call.func_name))
}

/// Operators, and the calls that macros expand to, have names that nobody can type.
pub(super) fn is_operator(name: &str) -> bool {
    name.contains(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '_')) && !name.contains(".@")
}

pub(super) fn is_lookup(call: &CallExpr) -> bool {
    matches!(call.func_name.as_str(), operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT)
}

struct Walk<'a> {
    variables: &'a [&'a str],
    locals: Vec<&'a str>,
    reads: Reads,
    deepest: u16,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, node: &'a IdedExpr, depth: u16) -> Result<(), CompileError> {
        self.visit_for(Fields::All, node, depth)
    }

    /// `wanted` is what can be read of the node's value.
    fn visit_for(&mut self, wanted: Fields, node: &'a IdedExpr, depth: u16) -> Result<(), CompileError> {
        if depth > MAX_DEPTH {
            return Err(CompileError::too_deep());
        }
        self.deepest = self.deepest.max(depth);
        let depth = depth + 1;
        match &node.expr {
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) => self.read(name, wanted),
            Expr::Select(select) => self.select(wanted.within(&select.field), &select.operand, depth),
            Expr::Call(call) => self.call(wanted, call, depth),
            Expr::List(list) => list.elements.iter().try_for_each(|item| self.visit(item, depth)),
            Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => {
                    self.visit(&entry.key, depth).and_then(|()| self.visit(&entry.value, depth))
                }
                EntryExpr::StructField(_) => Err(CompileError::new("a map's keys need quotes")),
            }),
            Expr::Comprehension(fold) => {
                self.visit(&fold.iter_range, depth)?;
                self.visit(&fold.accu_init, depth)?;
                let outer = self.locals.len();
                self.locals.extend([fold.iter_var.as_str(), fold.accu_var.as_str()]);
                for part in [&fold.loop_cond, &fold.loop_step, &fold.result] {
                    self.visit(part, depth)?;
                }
                self.locals.truncate(outer);
                Ok(())
            }
            Expr::Struct(_) | Expr::Unspecified => {
                Err(CompileError::new("there are no message types; write a map, as in {'key': value}"))
            }
        }
    }

    fn select(&mut self, wanted: Fields, target: &'a IdedExpr, depth: u16) -> Result<(), CompileError> {
        match &target.expr {
            Expr::Ident(name) => self.read(name, wanted),
            _ => self.visit_for(wanted, target, depth),
        }
    }

    fn call(&mut self, wanted: Fields, call: &'a CallExpr, depth: u16) -> Result<(), CompileError> {
        if is_lookup(call)
            && let [target, key] = call.args.as_slice()
            && let Expr::Literal(LiteralValue::String(field)) = &key.expr
        {
            return self.select(wanted.within(field.inner()), target, depth);
        }
        let qualified = qualified_name(call);
        let name = qualified.as_deref().unwrap_or(&call.func_name);
        if !is_operator(name) && !name.contains('@') && !functions::names().any(|known| known == name) {
            let hint = did_you_mean(name, functions::names());
            return Err(CompileError::new(format!("unknown function `{name}`{hint}")));
        }
        if let Some(arity) = functions::own_arity(name)
            && (call.target.is_some() || call.args.len() != arity)
        {
            let arguments = ('a'..).take(arity).map(String::from).collect::<Vec<_>>().join(", ");
            return Err(CompileError::new(format!("`{name}` must be called as `{name}({arguments})`")));
        }
        let target = call.target.as_deref().filter(|_| qualified.is_none());
        target.into_iter().chain(&call.args).try_for_each(|argument| self.visit(argument, depth))
    }

    fn read(&mut self, name: &str, wanted: Fields) -> Result<(), CompileError> {
        if self.locals.contains(&name) || (matches!(wanted, Fields::All) && TYPE_NAMES.contains(&name)) {
            return Ok(());
        }
        if !self.variables.contains(&name) {
            let known = self.variables.join(", ");
            return Err(CompileError::new(format!("unknown variable `{name}`; here there are: {known}")));
        }
        self.reads.entry(name.to_owned()).or_insert(Fields::NONE).add(wanted);
        Ok(())
    }
}
