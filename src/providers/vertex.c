/* Google's Vertex AI, with a service account's key, or workload identity federation. */
#include "base/path.h"
#include "base/text.h"
#include "policy/decide.h"
#include "providers/provider.h"

#define EXCHANGE_URL "^https://sts(\\.[a-z0-9-]{1,40}\\.rep)?\\.googleapis\\.com/v1/token$"
#define IMPERSONATION_URL \
	"^https://iamcredentials\\.googleapis\\.com/v1/projects/-/serviceAccounts/" \
	"[A-Za-z0-9@._-]{1,254}:generateAccessToken$"
#define POOL_PREFIX "//iam.googleapis.com/projects/"
#define WORKLOAD_POOL \
	"^" POOL_PREFIX "[0-9]{1,20}/locations/[a-z0-9-]+/workloadIdentityPools/[!-~]+$"
#define ACCOUNT_FILE CORDON_FOLDER "/google.json"
#define SUBJECT_FILE CORDON_FOLDER "/placeholder"
#define TOKEN_PATH "/cordon/token"
#define MODELS "/v1/$place/publishers/anthropic/models/"

enum {
	SHORTEST_HEADER_SECRET = 12 /* a header like `Metadata: True` is none */
};

static const char *host_in(struct arena *arena, const char *region)
{
	if (text_equal(region, "global"))
		return "aiplatform.googleapis.com";
	return strchr(region, '-')
		       ? arena_printf(arena, "%s-aiplatform.googleapis.com", region)
		       : arena_printf(arena, "aiplatform.%s.rep.googleapis.com", region);
}

static int service_account(struct search *search, struct credential *credential, const json_t *file,
			   const char *path)
{
	credential->about.account = text_in(search, file, "client_email");
	credential->about.project = text_in(search, file, "project_id");
	credential->google.key = text_in(search, file, "private_key");
	credential->google.key_id = text_in(search, file, "private_key_id");
	if (!credential->about.account || !credential->google.key)
		return fail(search->err, "%s is malformed: it lacks client_email or private_key",
			    path);
	vec_push(search->arena, &credential->secrets, credential->google.key);
	return 0;
}

/* No message repeats the URL, which can hold a secret. */
static int split_url(struct search *search, const char *url, struct https_request *request)
{
	struct host host;
	uint16_t port = 443;
	const char *authority = text_starts(url, "https://") ? url + strlen("https://") : "";
	size_t len = strcspn(authority, "/?");
	if (!authority_parse((struct slice){ (const uint8_t *)authority, len }, &host, &port) ||
	    !matches_wholly(url, "^[!-~]+$"))
		return fail(search->err, "credential_source.url must start with https://HOST, "
					 "since no metadata service is ever asked");
	request->host = arena_strdup(search->arena, host.text);
	request->port = port;
	request->target = arena_printf(search->arena, "%s%s", authority[len] == '/' ? "" : "/",
				       authority + len);
	return check_dialable(&host, search->err);
}

/* As GitHub Actions has it: the broker asks this URL for the token that it then exchanges. */
static int take_source_url(struct search *search, struct credential *credential,
			   const json_t *source)
{
	struct arena *arena = search->arena;
	json_t *headers = json_object_get(source, "headers");
	json_each_member(name, value, headers) {
		const char *text = json_get_text(headers, name), *space = strrchr(text, ' ');
		const char *last_word = space ? space + 1 : text;
		if (!text_only(name, ALPHANUMERIC "-_") || !matches_wholly(text, "^[ -~]+$"))
			return fail(search->err, "a header in credential_source is malformed");
		list_printf(arena, &credential->google.source_headers, "%s: %s", name, text);
		if (strlen(last_word) >= SHORTEST_HEADER_SECRET)
			vec_push(arena, &credential->secrets, arena_strdup(arena, last_word));
	}
	return split_url(search, json_get_text(source, "url"), &credential->google.source);
}

static int take_source_file(struct search *search, struct credential *credential, const char *path)
{
	const char *field = credential->google.field;
	json_auto_t *object = field ? read_credential_json(search, path) : NULL;
	if (field && !object)
		return -1;
	credential->google.subject_token = take_secret(
		search, credential,
		field ? json_get_text(object, field) : read_credential_file(search, path), path);
	if (!credential->google.subject_token)
		return -1;
	search->replaced_file = path_real(search->arena, path);
	return 0;
}

static int external_account(struct search *search, struct credential *credential,
			    const json_t *file, const char *path)
{
	const json_t *source = json_object_get(file, "credential_source");
	const json_t *format = json_object_get(source, "format");
	const char *audience = text_in(search, file, "audience");
	const char *exchange = text_in(search, file, "token_url");
	const char *impersonation = json_get_text(file, "service_account_impersonation_url");
	bool is_file = *json_get_text(source, "file"), is_url = *json_get_text(source, "url");
	bool is_json = text_equal(json_get_text(format, "type"), "json");
	exchange = exchange ? exchange : "https://sts.googleapis.com/v1/token";
	if (!audience || !matches_wholly(audience, WORKLOAD_POOL))
		return fail(search->err,
			    "the audience in %s is no workload identity pool; a workforce "
			    "pool stands for a user, whose own credentials are refused",
			    path);
	if (!matches_wholly(exchange, EXCHANGE_URL) ||
	    (*impersonation && !matches_wholly(impersonation, IMPERSONATION_URL)))
		return fail(search->err, "%s would send its token to a host that is not Google's",
			    path);
	if (is_file == is_url || json_object_get(source, "environment_id"))
		return fail(search->err,
			    "the credential_source in %s must be a file or a URL; cordon runs "
			    "no program for a token, and asks no metadata service",
			    path);
	credential->google.audience = audience;
	credential->google.subject_type = text_in(search, file, "subject_token_type");
	credential->google.field =
		is_json ? text_in(search, format, "subject_token_field_name") : NULL;
	if (!credential->google.subject_type || (is_json && !credential->google.field))
		return fail(
			search->err,
			"%s is malformed: it lacks subject_token_type or subject_token_field_name",
			path);
	const char *number = audience + strlen(POOL_PREFIX);
	credential->about.project = arena_strndup(search->arena, number, strspn(number, DIGITS));
	credential->about.account = arena_printf(search->arena, "%s %s", audience, impersonation);
	if (split_url(search, exchange, &credential->google.exchange) < 0 ||
	    (*impersonation &&
	     split_url(search, impersonation, &credential->google.impersonation) < 0))
		return -1;
	return is_file ? take_source_file(search, credential, json_get_text(source, "file"))
		       : take_source_url(search, credential, source);
}

static int read_account(struct search *search, struct credential *credential)
{
	const char *folder = settings_place(search->arena, "CLOUDSDK_CONFIG", ".config/gcloud");
	const char *path = variable("GOOGLE_APPLICATION_CREDENTIALS");
	if (!path && (!folder || access(path = path_join(search->arena, folder,
							 "application_default_credentials.json"),
					F_OK) < 0))
		return fail(search->err,
			    "there is no credential; set GOOGLE_APPLICATION_CREDENTIALS "
			    "to a service account's key, or to a file for federation");
	json_auto_t *file = read_credential_json(search, path);
	if (!file)
		return -1;
	if (text_equal(json_get_text(file, "type"), "service_account"))
		return service_account(search, credential, file, path);
	if (text_equal(json_get_text(file, "type"), "external_account"))
		return external_account(search, credential, file, path);
	return fail(search->err,
		    "%s is not a service account's key or an external_account; a user's "
		    "own credentials can do far more than call a model, and are refused",
		    path);
}

static int find(struct search *search, struct credential *credential)
{
	struct credential_description *about = &credential->about;
	const char *region = variable("CLOUD_ML_REGION");
	const char *project = first_variable("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT",
					     "GCLOUD_PROJECT");
	if (read_account(search, credential) < 0)
		return -1;
	project = project ? project : about->project;
	if (!region ||
	    !matches_wholly(region, "^(global|us|eu|[a-z]{1,20}-[a-z]{1,20}[0-9]{1,2})$"))
		return fail(search->err,
			    "CLOUD_ML_REGION must be a region, like us-east5 or global");
	if (!project || !matches_wholly(project, "^([a-z][a-z0-9-]{4,28}[a-z0-9]|[0-9]{1,20})$"))
		return fail(search->err,
			    "ANTHROPIC_VERTEX_PROJECT_ID must be a project's id, like my-project");
	about->kind = CREDENTIAL_GOOGLE;
	about->renews = true;
	about->project = project;
	about->region = region;
	about->place = arena_printf(search->arena, "projects/%s/locations/%s", project, region);
	about->host = host_in(search->arena, region);
	return 0;
}

static const struct placeholder variables[] = {
	{ "ANTHROPIC_VERTEX_BASE_URL", "$url/v1" },
	{ "CLOUD_ML_REGION", "$region" },
	{ "ANTHROPIC_VERTEX_PROJECT_ID GOOGLE_CLOUD_PROJECT", "$project" },
	{ "GOOGLE_APPLICATION_CREDENTIALS", ACCOUNT_FILE },
	{ "CLAUDE_CODE_USE_VERTEX CLAUDE_CODE_SKIP_VERTEX_AUTH", "1" },
	{ 0 }
};

/* Only an external_account can tell every one of Google's SDKs where to get its token. */
static const struct placeholder files[] = {
	{ SUBJECT_FILE, PLACEHOLDER },
	{ ACCOUNT_FILE, "{\"type\": \"external_account\", \"audience\": \"cordon\", "
			"\"subject_token_type\": \"urn:ietf:params:oauth:token-type:jwt\", "
			"\"token_url\": \"$url" TOKEN_PATH "\", "
			"\"credential_source\": {\"file\": \"" SUBJECT_FILE "\"}}\n" },
	{ 0 }
};

static const struct endpoint endpoints[] = {
	/* It comes first, or the next would take count-tokens for a model. */
	{ MODELS "count-tokens:rawPredict", NULL, ENDPOINT_COUNTING, API_ANTHROPIC },
	{ MODELS, ":rawPredict", ENDPOINT_TURN, API_ANTHROPIC },
	{ MODELS, ":streamRawPredict", ENDPOINT_TURN, API_ANTHROPIC },
	{ 0 }
};

const struct provider vertex_provider = {
	.name = "vertex",
	.find = find,
	.example = { .host = "aiplatform.googleapis.com",
		     .region = "global",
		     .project = "decoy",
		     .place = "projects/decoy/locations/global" },
	.variables = variables,
	.files = files,
	.token_path = TOKEN_PATH,
	.endpoints = endpoints,
	.body_version = "vertex-2023-10-16",
	.model_letters = ALPHANUMERIC ".-_@",
	.account_headers = (const char *const[]){ "x-goog-*", NULL },
};
