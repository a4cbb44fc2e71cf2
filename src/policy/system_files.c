/* The folders that every sandbox has, and what one without an image sees of the host's. */
#include "policy/decide.h"

const char *const scratch_folders[] = { "/tmp", "/var/tmp", "/dev/shm", SANDBOX_HOME };

const char *const system_folders[] = { "/usr",   "/bin",   "/sbin",   "/lib",
				       "/lib32", "/lib64", "/libx32", NULL };

const char *const system_settings[] = {
	"alternatives",
	"ld.so.cache",
	"localtime",
	"os-release",

	"services",
	"protocols",
	"mime.types",
	"fonts",

	"java",
	"java-*-openjdk",
	"maven/m2.conf",
	"maven/logging",
	"ssl/certs",
	"ssl/cert.pem",
	"ssl/openssl.cnf",
	"pki/ca-trust",
	"pki/tls/certs",
	"ca-certificates/extracted",
	"crypto-policies",

	"R",
	"texmf",
	"chromium.d",
	NULL,
};

const char *const terminal_settings[] = { "inputrc", "nanorc", "vim", NULL };
