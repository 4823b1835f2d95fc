package query

import (
	"context"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// The server has no catalogue of its own functions, and hides stored ones from a user who may not run them.
// So any that is not listed here counts as a stored one.
var (
	steadyFunctions = strings.Fields(`
		abs acos asin atan atan2 ceil ceiling conv cos cot crc32 degrees exp floor ln log log10 log2 mod pi pow power radians round sign sin sqrt tan truncate
		bit_count coalesce greatest if ifnull interval isnull least nullif nvl nvl2 any_value grouping row
		ascii bin bit_length char char_func char_length character_length charset chr collation concat concat_ws convert elt export_set field find_in_set format
		from_base64 hex insert insert_func instr lcase left length locate lower lpad ltrim make_set mid oct octet_length ord position quote regexp_instr regexp_like
		regexp_replace regexp_substr repeat replace reverse right rpad rtrim soundex space strcmp substr substring substring_index to_base64 trim ucase unhex upper
		weight_string aes_decrypt aes_encrypt compress uncompress uncompressed_length md5 sha sha1 sha2
		adddate addtime add_months convert_tz date date_add date_format date_sub datediff day dayname dayofmonth dayofweek dayofyear extract from_days from_unixtime
		get_format hour last_day makedate maketime microsecond minute month monthname period_add period_diff quarter sec_to_time second str_to_date subdate subtime
		time time_format time_to_sec timediff timestamp timestampadd timestampdiff to_char to_days to_seconds unix_timestamp week weekday weekofyear year yearweek
		json_array json_array_append json_array_insert json_compact json_contains json_contains_path json_depth json_exists json_extract json_insert json_keys
		json_length json_memberof json_merge json_merge_patch json_merge_preserve json_object json_overlaps json_pretty json_query json_quote json_remove json_replace
		json_schema_valid json_search json_set json_storage_size json_type json_unquote json_valid json_value
		bin_to_uuid uuid_to_bin is_uuid inet_aton inet_ntoa inet6_aton inet6_ntoa is_ipv4 is_ipv6
		point linestring polygon mbrcontains mbrintersects mbrwithin st_area st_asbinary st_asgeojson st_astext st_aswkb st_aswkt st_buffer st_centroid st_contains
		st_distance st_distance_sphere st_geomfromgeojson st_geomfromtext st_intersects st_latitude st_length st_longitude st_srid st_within st_x st_y`)
	aggregates        = strings.Fields("st_collect median")
	unsteadyFunctions = strings.Fields(`
		now sysdate curdate curtime current_date current_time current_timestamp localtime localtimestamp utc_date utc_time utc_timestamp
		rand random_bytes uuid uuid_short sys_guid nextval lastval setval user current_user current_role session_user system_user database schema version
		connection_id last_insert_id found_rows row_count sleep benchmark get_lock release_lock release_all_locks is_free_lock is_used_lock load_file`)
)

// Function implements sources.Dictionary.
func (*Reader) Function(_ context.Context, schema, name string, args int) (sources.Function, error) {
	name = strings.ToLower(name)
	switch {
	case schema != "":
	case slices.Contains(unsteadyFunctions, name), name == "unix_timestamp" && args == 0:
		return sources.Function{Unsteady: sources.UnsteadyBuiltIn}, nil
	case slices.Contains(steadyFunctions, name):
		return sources.Function{}, nil
	case slices.Contains(aggregates, name):
		return sources.Function{Aggregate: true}, nil
	}
	return sources.Function{Unsteady: sources.UnsteadyStored}, nil
}
