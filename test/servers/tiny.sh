# A stdio server that is small enough for hundreds of copies. Its argument is its era.
# Every tool gives the id of the process.
while read -r line; do
  id=${line#*'"id":'}; id=${id%%[,\}]*}
  case $1$line in
    modern*server/discover*) reply='"result":{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{}}';;
    legacy*'"initialize"'*) reply='"result":{"protocolVersion":"2025-11-25","capabilities":{},"serverInfo":{"name":"tiny","version":"1"}}';;
    *tools/call*) reply='"result":{"resultType":"complete","content":[{"type":"text","text":"'$$'"}]}';;
    *'"id":'*) reply='"error":{"code":-32601,"message":"Method not found"}';;
    *) continue;;
  esac
  echo '{"jsonrpc":"2.0","id":'$id,$reply'}'
done
