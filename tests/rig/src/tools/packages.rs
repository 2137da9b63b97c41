//! The pinned packages. The list is complete, so nothing is solved at run time.

#[derive(Debug)]
pub enum Source {
    CondaForge,
    Debian { suite: &'static str },
}

#[derive(Debug)]
pub struct Package {
    pub source: Source,
    /// Relative to the channel's platform directory, or to the Debian mirror.
    pub path: &'static str,
    pub sha256: &'static str,
    /// The programs to keep, by their paths in the package. Shared libraries are always kept.
    pub programs: &'static [&'static str],
}

impl Package {
    pub fn file_name(&self) -> &'static str {
        self.path.rsplit('/').next().unwrap_or(self.path)
    }
}

const DEBIAN_13: Source = Source::Debian { suite: "trixie" };
const DEBIAN_12: Source = Source::Debian { suite: "bookworm" };
const DEBIAN_14: Source = Source::Debian { suite: "forky" };

const CONTROL_PLANE: &[&str] = &[
    "bin/kube-apiserver",
    "bin/kube-controller-manager",
    "bin/kube-scheduler",
];
const NODE: &[&str] = &["bin/kubelet", "bin/kube-proxy"];
const RUNTIME: &[&str] = &[
    "usr/bin/containerd",
    "usr/bin/containerd-shim-runc-v2",
    "usr/bin/ctr",
];

/// By version, the default first.
pub type Choices = [(&'static str, &'static [Package])];

pub const KUBERNETES: &Choices = &[
    (
        "1.34",
        &[
            Package {
                source: Source::CondaForge,
                path: "kubernetes-server-1.34.3-h6950dcc_0.conda",
                sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
                programs: CONTROL_PLANE,
            },
            Package {
                source: Source::CondaForge,
                path: "kubernetes-node-1.34.3-h6950dcc_0.conda",
                sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
                programs: NODE,
            },
        ],
    ),
    (
        "1.30",
        &[
            Package {
                source: Source::CondaForge,
                path: "kubernetes-server-1.30.3-haa56f51_0.conda",
                sha256: "f56586392571c56af013cdf364167ae8dc7d7ab93acc06bab90d5133f62a60f6",
                programs: CONTROL_PLANE,
            },
            Package {
                source: Source::CondaForge,
                path: "kubernetes-node-1.30.3-haa56f51_0.conda",
                sha256: "f68ae0e802d5db2bdbdb46b512a7b64fcf3eac339c10330ce77e48ec2581595e",
                programs: NODE,
            },
        ],
    ),
];

pub const CONTAINERD: &Choices = &[
    (
        "1.7",
        &[Package {
            source: DEBIAN_13,
            path: "pool/main/c/containerd/containerd_1.7.24~ds1-6+deb13u1_amd64.deb",
            sha256: "ed708deb96fe476a3bce4efa5c0538dfbcf717ab9a7c7944ba7260342c25899c",
            programs: RUNTIME,
        }],
    ),
    (
        "2",
        &[Package {
            source: DEBIAN_14,
            path: "pool/main/c/containerd/containerd_2.1.9+ds1-5_amd64.deb",
            sha256: "2dda86ce7033fd612fc50e136679d8174ccad680eb29cd4611e0d2a1b84cf591",
            programs: RUNTIME,
        }],
    ),
];

pub const COMMON: &[Package] = &[
    Package {
        source: Source::CondaForge,
        path: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["bin/kubectl"],
    },
    Package {
        source: Source::CondaForge,
        path: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        programs: &["bin/helm"],
    },
    Package {
        source: Source::CondaForge,
        path: "cni-plugins-1.3.0-ha8f183a_0.conda",
        sha256: "0bc7985c802700112d0e6de90bebf300518a7bf68d2767b5654ce7f90bc98245",
        programs: &["lib/cni/host-local", "lib/cni/loopback", "lib/cni/ptp"],
    },
    Package {
        source: Source::CondaForge,
        path: "runc-1.4.1-hc050d84_0.conda",
        sha256: "6966bf948a415cb97c4858720245dfe7083d9ecbd3a5260671bb65f92c891250",
        programs: &["bin/runc"],
    },
    Package {
        source: Source::CondaForge,
        path: "libseccomp-2.6.0-hb03c661_0.conda",
        sha256: "5702c323cc6e1b9327f4f2aad32269301a4189944cdc847ee3ac9d6f96694d24",
        programs: &[],
    },
    // conda-forge lacks these, or has only a version that Kubernetes has outgrown.
    Package {
        source: DEBIAN_13,
        path: "pool/main/e/etcd/etcd-server_3.5.16-4_amd64.deb",
        sha256: "0875921bb0d023f2af9b8e15cdfbe417a03e65731345fb832c40f9c2dd72967b",
        programs: &["usr/bin/etcd"],
    },
    Package {
        source: DEBIAN_13,
        path: "pool/main/b/busybox/busybox-static_1.37.0-6+b9_amd64.deb",
        sha256: "598a3fd92bdafc34cd81196b2952ad36e910e47a4ecf162f8ce5e8e262598e53",
        programs: &["usr/bin/busybox"],
    },
    Package {
        source: DEBIAN_12,
        path: "pool/main/p/prometheus/prometheus_2.42.0+ds-5+deb12u1_amd64.deb",
        sha256: "81d59a24fce84f7fbe97a45a4f2914b6a5881b5cd1db2a6a0e129e515e1a5f55",
        programs: &["usr/bin/prometheus", "usr/bin/promtool"],
    },
    // kube-proxy's nft and its libraries, from the release whose build runs on glibc 2.34.
    Package {
        source: DEBIAN_12,
        path: "pool/main/n/nftables/nftables_1.0.6-2+deb12u2_amd64.deb",
        sha256: "966ff20ce58c17163a771c02ddbca264291408f94c512bd85dd18da0ebdbe88c",
        programs: &["usr/sbin/nft"],
    },
    Package {
        source: DEBIAN_12,
        path: "pool/main/n/nftables/libnftables1_1.0.6-2+deb12u2_amd64.deb",
        sha256: "3a8223f9bfba99d97bf25296ac83de307ab036e1df63e5965f88809266851947",
        programs: &[],
    },
    Package {
        source: DEBIAN_12,
        path: "pool/main/libn/libnftnl/libnftnl11_1.2.4-2_amd64.deb",
        sha256: "9e619e1470a1915264e906020f3bfc046fd8458043b1342686d997b5078213af",
        programs: &[],
    },
    Package {
        source: DEBIAN_12,
        path: "pool/main/libm/libmnl/libmnl0_1.0.4-3_amd64.deb",
        sha256: "4581f42e3373cb72f9ea4e88163b17873afca614a6c6f54637e95aa75983ea7c",
        programs: &[],
    },
    Package {
        source: DEBIAN_12,
        path: "pool/main/i/iptables/libxtables12_1.8.9-2_amd64.deb",
        sha256: "cb841d66950a43af4a398625313d2f3da9065299c9738538de6c2c3495857040",
        programs: &[],
    },
    Package {
        source: DEBIAN_12,
        path: "pool/main/j/jansson/libjansson4_2.14-2_amd64.deb",
        sha256: "3fc9742f9f1a37bcb9931df6074b4d1483419ef832ad5349f47323e75fc27864",
        programs: &[],
    },
    Package {
        source: DEBIAN_12,
        path: "pool/main/g/gmp/libgmp10_6.2.1+dfsg1-1.1_amd64.deb",
        sha256: "187aedef2ed763f425c1e523753b9719677633c7eede660401739e9c893482bd",
        programs: &[],
    },
    Package {
        source: DEBIAN_12,
        path: "pool/main/libe/libedit/libedit2_3.1-20221030-2_amd64.deb",
        sha256: "1cf14abf2716d3279db12d0657a5737cf70074a1e71d3bdf73206625e3c89ce6",
        programs: &[],
    },
    Package {
        source: DEBIAN_12,
        path: "pool/main/libb/libbsd/libbsd0_0.11.7-2_amd64.deb",
        sha256: "bb31cc8b40f962a85b2cec970f7f79cc704a1ae4bad24257a822055404b2c60b",
        programs: &[],
    },
    Package {
        source: DEBIAN_12,
        path: "pool/main/libm/libmd/libmd0_1.0.4-2_amd64.deb",
        sha256: "03539fd30c509e27101d13a56e52eda9062bdf1aefe337c07ab56def25a13eab",
        programs: &[],
    },
    Package {
        source: DEBIAN_12,
        path: "pool/main/n/ncurses/libtinfo6_6.4-4_amd64.deb",
        sha256: "072d908f38f51090ca28ca5afa3b46b2957dc61fe35094c0b851426859a49a51",
        programs: &[],
    },
];
