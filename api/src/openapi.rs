//! The API's description, made from its types.

use schemars::JsonSchema;
use schemars::generate::{SchemaGenerator, SchemaSettings};
use serde_json::{Value, json};
use topo_topology::placement::JobSize;

use super::{
    ClusterCapacity, Collectives, FabricView, Failure, GpuList, GroupChoice, JobDetail, Listing,
    Matches, NodeDetail, Order, Overview, OwnNamespace, Page, Proposals, Scope, Search, Selection,
};

/// The OpenAPI 3.1 document.
pub fn document() -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut types = settings
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let [own, size, selection, scope, page, search, order, group] = [
        query::<OwnNamespace>(&mut types),
        query::<JobSize>(&mut types),
        query::<Selection>(&mut types),
        query::<Scope>(&mut types),
        query::<Page>(&mut types),
        query::<Search>(&mut types),
        query::<Order>(&mut types),
        query::<GroupChoice>(&mut types),
    ];
    let part =
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
    let paths = json!({
        "/api/v1/overview": get::<Overview>(&mut types, "overview", "The nodes and problems of a scope", &[&scope]),
        "/api/v1/gpus": get::<GpuList>(&mut types, "gpus", "The GPUs of a scope", &[&scope, &page]),
        "/api/v1/nodes/{name}": get::<NodeDetail>(&mut types, "node", "The inside of a node", &[&[part("name")], &scope]),
        "/api/v1/namespaces/{namespace}/jobs/{name}":
            get::<JobDetail>(&mut types, "job", "A job's members, by its JobTopology's name", &[&["namespace", "name"].map(part), &page]),
        "/api/v1/namespaces/{namespace}/jobs/{name}/collectives":
            get::<Collectives>(&mut types, "collectives", "A job's communicators and verdicts", &[&["namespace", "name"].map(part), &selection]),
        "/api/v1/jobs": get::<Listing>(&mut types, "jobs", "A list of jobs", &[&search, &order, &page]),
        "/api/v1/nodes": get::<Listing>(&mut types, "nodes", "A list of nodes", &[&search, &order, &page]),
        "/api/v1/pods": get::<Listing>(&mut types, "pods", "A list of pods", &[&search, &order, &page]),
        "/api/v1/fabric": get::<FabricView>(&mut types, "fabric", "The leaf groups, and the cables of one", &[&group]),
        "/api/v1/capacity": get::<ClusterCapacity>(&mut types, "capacity", "The room on each kind of node", &[&own]),
        "/api/v1/plan": get::<Proposals>(&mut types, "plan", "Where a job of this size fits best", &[&size, &own]),
        "/api/v1/search": get::<Matches>(&mut types, "search", "Jobs, nodes and pods by name", &[&search]),
    });
    let token = json!({"type": "http", "scheme": "bearer", "description": "A token that the cluster's API server accepts"});
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Topo",
            "version": "v1",
            "description": "The live state of a cluster's GPUs. A user sees the namespaces in which they may list PodTopologies.",
        },
        "security": [{"kubernetes": []}],
        "paths": paths,
        "components": {"schemas": types.take_definitions(true), "securitySchemes": {"kubernetes": token}},
    })
}

fn query<T: JsonSchema>(types: &mut SchemaGenerator) -> Vec<Value> {
    let schema = T::json_schema(types);
    let fields = schema
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let parameter = |(name, field): (&String, &Value)| {
        // An optional field's types are its own and null.
        let kind = field["type"].get(0).unwrap_or(&field["type"]);
        let mut parameter = json!({"name": name, "in": "query", "description": field["description"], "schema": {"type": kind}});
        // Only a field that may be absent has a default, or the type null.
        if field.get("default").is_none() && !field["type"].is_array() {
            parameter["required"] = true.into();
        }
        parameter
    };
    fields.map(parameter).collect()
}

fn get<T: JsonSchema>(
    types: &mut SchemaGenerator,
    id: &str,
    summary: &str,
    parameters: &[&[Value]],
) -> Value {
    let body = |description, schema| json!({"description": description, "content": {"application/json": {"schema": schema}}});
    let mut responses = json!({"200": body("It", types.subschema_for::<T>())});
    for (status, description) in [
        ("400", "A parameter cannot be used"),
        ("401", "The token is missing or not valid"),
        (
            "403",
            "The user may not read that namespace, or any that has GPU pods",
        ),
        (
            "404",
            "There is no such node, job or pod, as far as the user may know",
        ),
        ("429", "Too many requests"),
        ("503", "The API server cannot be asked"),
    ] {
        responses[status] = body(description, types.subschema_for::<Failure>());
    }
    json!({"get": {"operationId": id, "summary": summary, "parameters": parameters.concat(), "responses": responses}})
}
