- name: mongo-more-types
  source: mongodb
  source_settings: {timezone: Asia/Kolkata}
  setup: ['{"create":"u"}']
  rules: [{name: r, collection: t.u, keys: ["u:{_id}"]}]
  steps:
    - >-
      {"insert":"u","documents":[{"_id":{"$numberDecimal":"3.50"}},{"_id":true},{"_id":null},{"_id":{"$numberDouble":"1e21"}},
      {"_id":{"$date":"2026-03-01T22:30:00.5Z"}},{"_id":{"$binary":{"base64":"cmF3","subType":"00"}}},{"_id":{"$numberDouble":"-0.0"}}]}
  gone: ["u:3.50", "u:true", "u:1000000000000000000000", "u:2026-03-02T04:00:00.500+05:30", "u:raw", "u:0"]
  kept: ["u:", "u:null"]

- name: mongo-compound-id
  source: mongodb
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  setup: ['{"insert":"u","documents":[{"_id":{"a":1,"b":"x"}}]}']
  rules: [{name: r, collection: t.u, keys: ["u:{_id.a}:{_id.b}", "whole:{_id}"]}]
  steps: ['{"delete":"u","deletes":[{"q":{},"limit":1}]}']
  gone: ["u:1:x"]
  parked: [incomplete]

- name: mongo-missing-pre-image
  source: mongodb
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  setup:
    - '{"create":"u","changeStreamPreAndPostImages":{"enabled":true}}'
    - '{"insert":"u","documents":[{"_id":1,"email":"a"}]}'
  rules: [{name: r, collection: t.u, keys: ["u:{_id}", "email:{email}"]}]
  steps:
    - '{"collMod":"u","changeStreamPreAndPostImages":{"enabled":false}}'
    - '{"update":"u","updates":[{"q":{},"u":{"$set":{"n":1}}}]}'
    - '{"insert":"u","documents":[{"_id":2,"email":"b"}]}'
  gone: ["u:1", "u:2", "email:b"]
  kept: ["email:a"]
  parked: [incomplete]

- name: mongo-ttl-delete
  source: mongodb
  setup:
    - '{"create":"u","changeStreamPreAndPostImages":{"enabled":true}}'
    - '{"insert":"u","documents":[{"_id":1,"email":"a","at":{"$date":"2020-01-01T00:00:00Z"}}]}'
  rules: [{name: r, collection: t.u, keys: ["email:{email}"]}]
  steps: ['{"createIndexes":"u","indexes":[{"key":{"at":1},"name":"ttl","expireAfterSeconds":1}]}']
  gone: ["email:a"]

- name: mongo-drop-rename-and-invalidate
  source: mongodb
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  setup: ['{"insert":"u","documents":[{"_id":0}]}']
  rules: [{name: r, collection: t.u, keys: ["u:{_id}"]}]
  steps:
    - '{"renameCollection":"t.u","to":"t.away"}'
    - '{"insert":"u","documents":[{"_id":1}]}'
    - '{"dropDatabase":1}'
    - '{"insert":"u","documents":[{"_id":2}]}'
    - settle
    - stop
    - '{"dropDatabase":1}'
    - '{"insert":"u","documents":[{"_id":3}]}'
    - start
  gone: ["u:1", "u:2", "u:3"]
  parked: [rename, truncate]

- name: mongo-several-collections-are-told-apart
  source: mongodb
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  setup: ['{"insert":"a","documents":[{"_id":0}]}', '{"insert":"z","documents":[{"_id":0}]}']
  rules: [{name: a, collection: t.a, keys: ["a:{_id}"]}, {name: z, collection: t.z, keys: ["z:{_id}"]}]
  steps:
    - '{"insert":"a","documents":[{"_id":1}]}'
    - '{"insert":"m","documents":[{"_id":2}]}'
    - '{"renameCollection":"t.m","to":"t.z","dropTarget":true}'
    - '{"insert":"z","documents":[{"_id":3}]}'
    - settle
    - stop
    - '{"dropDatabase":1}'
    - '{"insert":"a","documents":[{"_id":4}]}'
    - start
  gone: ["a:1", "z:3", "a:4"]
  kept: ["z:1", "a:2", "z:2", "a:3"]
  parked: [rename, truncate]

- name: check-says-that-the-one-watched-collection-is-a-view
  source: mongodb
  setup: ['{"create":"u"}']
  rules: [{name: r, collection: t.v, keys: ["v:{_id}"]}]
  steps:
    - stop
    - '{"create":"v","viewOn":"u","pipeline":[]}'
    - fails check
    - says t.v is a view, and has no change events
    - '{"drop":"v"}'
    - '{"insert":"v","documents":[{"_id":1}]}'
    - start
  gone: ["v:1"]

- name: mongo-only-changed-and-truncated-arrays
  source: mongodb
  setup: ['{"insert":"u","documents":[{"_id":1,"p":{"e":1}},{"_id":2,"tags":["aaaaaaaaaaaaaaaaaaaa","bbbbbbbbbbbbbbbbbbbb","c"]},{"_id":3},{"_id":4},{"_id":5,"p":{"e":1}}]}']
  rules: [{name: r, collection: t.u, only_changed: [p.e, tags], keys: ["u:{_id}"]}]
  steps:
    - '{"update":"u","updates":[{"q":{"_id":1},"u":{"$unset":{"p":1}}}]}'
    - '{"update":"u","updates":[{"q":{"_id":2},"u":[{"$set":{"tags":{"$slice":["$tags",2]}}}]}]}'
    - '{"update":"u","updates":[{"q":{"_id":3},"u":{"replaced":true}}]}'
    - '{"update":"u","updates":[{"q":{"_id":4},"u":{"$set":{"views":1}}},{"q":{"_id":5},"u":{"$set":{"p.other":1}}}]}'
  gone: ["u:1", "u:2", "u:3"]
  kept: ["u:4", "u:5"]

- name: mongo-lookup-keeps-the-type
  source: mongodb
  setup:
    - '{"create":"users"}'
    - >-
      {"insert":"posts","documents":[{"_id":1,"author":{"$oid":"507f1f77bcf86cd799439011"},"live":true},
      {"_id":2,"author":"507f1f77bcf86cd799439011","live":true},{"_id":3,"author":{"$oid":"507f1f77bcf86cd799439011"},"live":false}]}
  rules:
    - {name: r, collection: t.users, lookup: {collection: t.posts, match: {author: "{_id}", live: true}, fields: {post_id: _id}}, keys: ["post:{post_id}"]}
  steps: ['{"insert":"users","documents":[{"_id":{"$oid":"507f1f77bcf86cd799439011"}}]}']
  gone: ["post:1"]
  kept: ["post:2", "post:3"]

- name: mongo-glob-over-databases
  source: mongodb
  rules: [{name: r, collection: "t*.u_*", keys: ["{$db}:{$2}:{_id}"]}]
  steps: ['{"insert":"u_eu","documents":[{"_id":1}]}', '{"insert":"other","documents":[{"_id":2}]}']
  gone: ["t:eu:1"]
  kept: ["t:eu:2"]
