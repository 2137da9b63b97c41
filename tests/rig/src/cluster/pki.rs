//! The cluster's certificate authority, and the credentials that it issues.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use serde_json::json;

use super::network::{self, API_SERVICE_ADDRESS, HUB_ADDRESS};
use super::plan::Plan;
use crate::files;

/// The name under which the API server calls kubelets.
pub const API_SERVER_USER: &str = "kube-apiserver";

/// Writes `NAME.crt`, `NAME.key` and `NAME.kubeconfig` for everyone in the cluster.
pub fn write_credentials(plan: &Plan) -> Result<()> {
    let tokens = KeyPair::generate()?;
    files::write(plan.credential("tokens.key"), tokens.serialize_pem())?;
    files::write(plan.credential("tokens.pub"), tokens.public_key_pem())?;

    let authority = Authority::create(plan)?;
    let api_server_names = vec![
        HUB_ADDRESS.to_string(),
        API_SERVICE_ADDRESS.to_string(),
        "kubernetes.default.svc".to_owned(),
    ];
    authority.issue("kube-apiserver", API_SERVER_USER, None, api_server_names)?;
    authority.issue("admin", "admin", Some("system:masters"), vec![])?;
    for daemon in ["kube-controller-manager", "kube-scheduler", "kube-proxy"] {
        authority.issue(daemon, &format!("system:{daemon}"), None, vec![])?;
    }
    for (node, number) in plan.nodes.iter().zip(1..) {
        authority.issue(
            &format!("node-{node}"),
            &format!("system:node:{node}"),
            Some("system:nodes"),
            vec![node.clone(), network::address(number).to_string()],
        )?;
    }
    Ok(())
}

struct Authority<'a> {
    plan: &'a Plan,
    issuer: Issuer<'static, KeyPair>,
}

impl<'a> Authority<'a> {
    /// The key is never saved: all certificates are issued at the start.
    fn create(plan: &'a Plan) -> Result<Self> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(&format!("topo-{}", plan.name), None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        files::write(plan.credential("ca.crt"), params.self_signed(&key)?.pem())?;
        let issuer = Issuer::new(params, key);
        Ok(Self { plan, issuer })
    }

    fn issue(&self, name: &str, user: &str, group: Option<&str>, hosts: Vec<String>) -> Result<()> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name = subject(user, group);
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ClientAuth,
            ExtendedKeyUsagePurpose::ServerAuth,
        ];
        let file = |extension| self.plan.credential(&format!("{name}.{extension}"));
        files::write(file("crt"), params.signed_by(&key, &self.issuer)?.pem())?;
        files::write(file("key"), key.serialize_pem())?;

        let cluster = &self.plan.name;
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster, "cluster": {
                "server": format!("https://{HUB_ADDRESS}:6443"),
                "certificate-authority": self.plan.credential("ca.crt"),
            }}],
            "users": [{"name": user, "user": {
                "client-certificate": file("crt"),
                "client-key": file("key"),
            }}],
            "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": user}}],
            "current-context": cluster,
        });
        files::write(file("kubeconfig"), format!("{kubeconfig:#}"))
    }
}

fn subject(user: &str, group: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    if let Some(group) = group {
        subject.push(DnType::OrganizationName, group);
    }
    subject.push(DnType::CommonName, user);
    subject
}
