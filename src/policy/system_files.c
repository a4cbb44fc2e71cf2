/* The folders that every sandbox has, and what one without an image sees of the host's. */
#include "policy/decide.h"

const char *const scratch_folders[] = { "/tmp", "/var/tmp", "/dev/shm", SANDBOX_HOME };

const char *const system_folders[] = { "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64",
				       "/libx32",
				       /* SUSE's /etc/ssl/certs leads here. */
				       "/var/lib/ca-certificates", NULL };

const char *const system_settings[] = {
	"alternatives",
	"ld.so.cache",
	"ld-musl-*.path",
	"localtime",
	"timezone",
	"os-release",
	"redhat-release",
	"system-release",
	"debian_version",

	"services",
	"protocols",
	"mime.types",
	"fonts",
	"terminfo",
	"matplotlibrc",

	"java",
	"java*-openjdk",
	"maven/m2.conf",
	"maven/logging",

	/* Never all of ssl or pki, which hold private keys too. */
	"ssl/certs",
	"ssl/cert.pem",
	"ssl/ca-bundle.pem",
	"ssl/openssl.cnf",
	"ssl/ct_log_list.cnf",
	"pki/ca-trust",
	"pki/java",
	"pki/tls/certs",
	"pki/tls/cert.pem",
	"pki/tls/openssl.cnf",
	"pki/tls/openssl.d",
	"pki/tls/fips_local.cnf",
	"pki/tls/ct_log_list.cnf",
	"ca-certificates/extracted",
	"crypto-policies",

	"R",
	"texmf",
	"chromium.d",
	NULL,
};

const char *const terminal_settings[] = { "inputrc", "nanorc", "vim", NULL };
