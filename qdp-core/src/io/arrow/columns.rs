//! Chooses the columns of a table that make a row.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema};
use serde_json::Value;

use super::leaf;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::io::data::Opener;
use crate::io::images::is_encoded;
use crate::io::selection::{Nulls, Selection};
use crate::io::vocabulary::{Vocabulary, is_text};

/// An error lists at most this many columns, and characters of a name.
const LISTED: usize = 40;

pub(in crate::io) struct Columns {
    /// Places in the schema, in the order of the features.
    pub indices: Vec<usize>,
    /// With the types that their values mean.
    pub fields: Vec<FieldRef>,
    /// Some are stored as another type.
    pub needs_cast: bool,
    /// There is one column, which holds a sample in each row.
    pub is_list: bool,
    pub dtype: Dtype,
    pub nulls: Nulls,
    /// Present if there is one column, and it holds text.
    pub vocabulary: Option<Arc<Vocabulary>>,
    /// Present if there is one column, and it holds images.
    pub images: Option<Arc<dyn Opener>>,
}

/// The type of a list's items.
pub(super) fn item_type(data_type: &DataType) -> Option<&DataType> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

fn is_list(field: &Field) -> bool {
    item_type(field.data_type()).is_some()
}

/// The field with the type that its values mean, where an extension type stores them as another.
fn meaning(field: &FieldRef) -> Result<FieldRef> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    let data_type = match (field.extension_type_name(), field.data_type()) {
        (Some("arrow.bool8"), _) => DataType::Boolean,
        (Some(name @ ("pandas.period" | "arrow.opaque")), _) => {
            return Err(Error::unsupported(format_args!(
                "column {:?} holds {name}, not numbers; convert it, or choose others with columns",
                field.name()
            )));
        }
        (_, List(item)) => List(meaning(item)?),
        (_, LargeList(item)) => LargeList(meaning(item)?),
        (_, ListView(item)) => ListView(meaning(item)?),
        (_, LargeListView(item)) => LargeListView(meaning(item)?),
        (_, FixedSizeList(item, length)) => FixedSizeList(meaning(item)?, *length),
        _ => return Ok(field.clone()),
    };
    Ok(Arc::new(Field::clone(field).with_data_type(data_type)))
}

fn dtype_of(mut data_type: &DataType) -> Option<Dtype> {
    while let Some(item) = item_type(data_type) {
        data_type = item;
    }
    leaf::dtype_of(data_type)
}

fn listing(schema: &Schema) -> String {
    let fields = schema.fields();
    // In a wide table, the columns that are not plain numbers are the ones in the way.
    let telling = |field: &&FieldRef| fields.len() <= LISTED || leaf::dtype_of(field.data_type()).is_none();
    let (mut shown, plain): (Vec<_>, Vec<_>) = fields.iter().partition(telling);
    shown.extend(plain);
    let mut names: Vec<_> = shown
        .iter()
        .take(LISTED)
        .map(|field| {
            format!("{:?} ({:.60})", format!("{:.LISTED$}", field.name()), field.data_type().to_string())
        })
        .collect();
    names.extend((fields.len() > LISTED).then(|| format!("and {} more", fields.len() - LISTED)));
    format!("the columns are {}", if names.is_empty() { "none".into() } else { names.join(", ") })
}

/// The columns that are not a pandas index, be it recorded as one or left over from a round trip.
fn candidates(schema: &Schema) -> Vec<usize> {
    let pandas: Value =
        schema.metadata().get("pandas").and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let recorded = pandas["index_columns"].as_array().map_or(&[][..], Vec::as_slice);
    let is_index = |name: &str| {
        recorded.iter().any(|index| index == name)
            || name.starts_with("__index_level_")
            || name.starts_with("Unnamed: 0")
            || (name.is_empty() && schema.fields().len() > 1)
    };
    (0..schema.fields().len()).filter(|&index| !is_index(schema.field(index).name())).collect()
}

fn by_default(schema: &Schema, selection: &Selection) -> Result<Vec<usize>> {
    by_name(schema, &selection.excluded)?;
    let mut candidates = candidates(schema);
    candidates.retain(|&index| !selection.leaves_out(schema.field(index).name()));
    let lists: Vec<_> = candidates.iter().copied().filter(|&index| is_list(schema.field(index))).collect();
    let numeric = |&index: &usize| dtype_of(schema.field(index).data_type()).is_some();
    let images: Vec<_> =
        candidates.iter().copied().filter(|&index| is_encoded(schema.field(index).data_type())).collect();
    let takes_images = selection.images.as_ref().is_some_and(|(_, must)| *must || lists.is_empty());
    match lists.len() {
        _ if takes_images && images.len() == 1 => Ok(images),
        1 => Ok(lists),
        0 if !candidates.is_empty() && (candidates.iter().all(numeric) || schema.fields().len() == 1) => {
            selection.check_default(candidates.iter().map(|&index| &**schema.field(index).name()))?;
            Ok(candidates)
        }
        _ => Err(Error::invalid(format_args!(
            "cannot tell which columns hold the features; set columns to one list column or to numeric ones; {}",
            listing(schema)
        ))),
    }
}

fn by_name(schema: &Schema, names: &[String]) -> Result<Vec<usize>> {
    let mut places = HashMap::new();
    for (index, field) in schema.fields().iter().enumerate() {
        places.entry(field.name()).and_modify(|place| *place = None).or_insert(Some(index));
    }
    let find = |name: &String| match places.get(name) {
        Some(Some(index)) => Ok(*index),
        Some(None) => Err(Error::invalid(format_args!("several columns are named {name:?}; rename them"))),
        None => Err(Error::invalid(format_args!("there is no column {name:?}; {}", listing(schema)))),
    };
    names.iter().map(find).collect()
}

impl Columns {
    pub fn choose(schema: &Schema, selection: &Selection) -> Result<Self> {
        let indices = selection
            .columns
            .as_ref()
            .map_or_else(|| by_default(schema, selection), |names| by_name(schema, names))?;
        let fields =
            indices.iter().map(|&index| meaning(&schema.fields()[index])).collect::<Result<Vec<_>>>()?;
        let needs_cast = fields
            .iter()
            .zip(&indices)
            .any(|(field, &index)| field.data_type() != schema.field(index).data_type());
        let is_list = fields.iter().any(|field| is_list(field));
        if fields.is_empty() || (is_list && fields.len() > 1) {
            return Err(Error::invalid(format_args!(
                "columns must be one list column, or scalar columns; {}",
                listing(schema)
            )));
        }
        let vocabulary = selection
            .vocabulary
            .clone()
            .filter(|_| matches!(&fields[..], [only] if is_text(only.data_type())));
        let are_images =
            selection.vocabulary.is_none() && matches!(&fields[..], [only] if is_encoded(only.data_type()));
        if !are_images
            && selection.images.as_ref().is_some_and(|(_, must)| *must)
            && selection.vocabulary.is_none()
        {
            return Err(Error::invalid(format_args!(
                "qdp.Images needs one column of encoded images; {}",
                listing(schema)
            )));
        }
        let images = selection.images.clone().filter(|_| are_images).map(|(opener, _)| opener);
        let other = vocabulary.as_ref().map(|_| Dtype::U32).or(images.as_ref().map(|_| Dtype::U8));
        let dtypes = fields.iter().map(|field| {
            dtype_of(field.data_type()).or(other).ok_or_else(|| {
                let (name, data_type) = (field.name(), field.data_type());
                let remedy = if are_images { "give images as qdp.Images(table)" } else { "convert it" };
                Error::unsupported(format_args!(
                    "column {name:?} holds {data_type}, not numbers; {remedy}, or choose others with columns"
                ))
            })
        });
        let dtype =
            dtypes.collect::<Result<Vec<_>>>()?.into_iter().reduce(Dtype::common).expect("there are columns");
        Ok(Self { indices, fields, needs_cast, is_list, dtype, nulls: selection.nulls, vocabulary, images })
    }
}
